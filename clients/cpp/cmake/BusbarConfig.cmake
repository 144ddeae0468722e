include(CMakeFindDependencyMacro)
find_dependency(Threads)
if(NOT TARGET nlohmann_json::nlohmann_json)
    find_dependency(nlohmann_json 3.11)
endif()

include("${CMAKE_CURRENT_LIST_DIR}/BusbarZeroMQ.cmake")
if(NOT TARGET Busbar::ZeroMQ)
    set(Busbar_FOUND FALSE)
    set(Busbar_NOT_FOUND_MESSAGE "${BUSBAR_ZEROMQ_MISSING}")
    return()
endif()

include("${CMAKE_CURRENT_LIST_DIR}/BusbarTargets.cmake")

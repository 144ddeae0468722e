cmake_minimum_required(VERSION 3.18...3.25)
project(Busbar VERSION 0.2.0 DESCRIPTION "Clients and workers for the Busbar command bus" LANGUAGES CXX)

string(COMPARE EQUAL "${CMAKE_SOURCE_DIR}" "${PROJECT_SOURCE_DIR}" is_top_level)
option(BUSBAR_INSTALL "Install the library as a CMake package" ${is_top_level})
if(is_top_level AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "The kind of build" FORCE)
endif()

find_package(Threads REQUIRED)
if(NOT TARGET nlohmann_json::nlohmann_json)
    find_package(nlohmann_json 3.11 REQUIRED)
endif()
include(cmake/BusbarZeroMQ.cmake)
if(NOT TARGET Busbar::ZeroMQ)
    message(FATAL_ERROR "${BUSBAR_ZEROMQ_MISSING}")
endif()

add_library(busbar
    src/arguments.cpp
    src/call.cpp
    src/client.cpp
    src/connection.cpp
    src/dealer.cpp
    src/dispatcher.cpp
    src/encoding.cpp
    src/entity_queues.cpp
    src/error.cpp
    src/failover.cpp
    src/follower.cpp
    src/hand.cpp
    src/json_text.cpp
    src/lease_loop.cpp
    src/member.cpp
    src/replies.cpp
    src/signals.cpp
    src/system.cpp
    src/target.cpp
    src/task.cpp
    src/transport.cpp
    src/worker.cpp)
add_library(Busbar::Busbar ALIAS busbar)

include(GNUInstallDirs)
target_compile_features(busbar PUBLIC cxx_std_17)
target_include_directories(busbar PUBLIC
    $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(busbar PUBLIC nlohmann_json::nlohmann_json Threads::Threads PRIVATE Busbar::ZeroMQ)
# Most of the time to compile a source goes to the JSON header, so all of them are compiled as one.
set_target_properties(busbar PROPERTIES
    EXPORT_NAME Busbar
    POSITION_INDEPENDENT_CODE ON
    UNITY_BUILD ON
    UNITY_BUILD_BATCH_SIZE 0
    VERSION ${PROJECT_VERSION}
    SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})

if(BUSBAR_INSTALL)
    include(CMakePackageConfigHelpers)
    set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/Busbar)
    write_basic_package_version_file(BusbarConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
    install(TARGETS busbar EXPORT BusbarTargets)
    install(DIRECTORY include/busbar TYPE INCLUDE)
    install(EXPORT BusbarTargets NAMESPACE Busbar:: DESTINATION ${package_folder})
    install(FILES cmake/BusbarConfig.cmake cmake/BusbarZeroMQ.cmake ${PROJECT_BINARY_DIR}/BusbarConfigVersion.cmake
        DESTINATION ${package_folder})
endif()

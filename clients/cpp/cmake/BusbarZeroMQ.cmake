# Defines Busbar::ZeroMQ if libzmq is found. Debian's libzmq comes with no CMake package.
if(NOT TARGET Busbar::ZeroMQ)
    find_path(BUSBAR_ZEROMQ_INCLUDE_DIR zmq.h)
    find_library(BUSBAR_ZEROMQ_LIBRARY zmq)
    mark_as_advanced(BUSBAR_ZEROMQ_INCLUDE_DIR BUSBAR_ZEROMQ_LIBRARY)
    if(BUSBAR_ZEROMQ_INCLUDE_DIR AND BUSBAR_ZEROMQ_LIBRARY)
        add_library(Busbar::ZeroMQ UNKNOWN IMPORTED)
        set_target_properties(Busbar::ZeroMQ PROPERTIES
            IMPORTED_LOCATION "${BUSBAR_ZEROMQ_LIBRARY}"
            INTERFACE_INCLUDE_DIRECTORIES "${BUSBAR_ZEROMQ_INCLUDE_DIR}")
    else()
        set(BUSBAR_ZEROMQ_MISSING
            "Busbar needs libzmq 4.3 (libzmq3-dev on Debian). Install it, or add its prefix to CMAKE_PREFIX_PATH.")
    endif()
endif()

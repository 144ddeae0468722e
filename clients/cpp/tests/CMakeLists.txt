# Programs that use the installed package. Tests/EndToEnd/Cpp builds them, and runs them against a daemon.
cmake_minimum_required(VERSION 3.18...3.25)
project(BusbarTests LANGUAGES CXX)
find_package(Busbar 0.2 REQUIRED)

add_executable(checks check.cpp client_checks.cpp reader_checks.cpp worker_checks.cpp)
set_target_properties(checks PROPERTIES UNITY_BUILD ON)
add_executable(driver driver.cpp)
add_executable(tally tally.cpp)

foreach(program checks driver tally)
    target_link_libraries(${program} PRIVATE Busbar::Busbar)
endforeach()

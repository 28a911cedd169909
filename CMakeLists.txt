cmake_minimum_required(VERSION 3.26...4.1)
project(dlbench LANGUAGES CXX)

list(APPEND CMAKE_MODULE_PATH "${PROJECT_SOURCE_DIR}/cmake")
include(DlbenchCore)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module Development.SABIModule)
find_package(pybind11 CONFIG REQUIRED)

# For the interpreter that dlbench is installed in.
pybind11_add_module(_native NO_EXTRAS csrc/python/bind_pybind11.cpp)

# For workers in any other CPython from 3.6 on.
Python_add_library(_native_abi3 MODULE USE_SABI 3.6 WITH_SOABI csrc/python/bind_abi3.cpp)

foreach(module _native _native_abi3)
  target_link_libraries(${module} PRIVATE dlbench_core)
  dlbench_configure_module(${module})
  install(TARGETS ${module} LIBRARY DESTINATION dlbench)
endforeach()

# So that `dlbench run NAME` finds them outside a checkout.
file(GLOB suites CONFIGURE_DEPENDS benchmarks/*.toml)
install(FILES ${suites} DESTINATION dlbench/shipped)

cmake_minimum_required(VERSION 3.25)
project(temper VERSION 0.1.0 DESCRIPTION "An inference compiler and runtime" LANGUAGES CXX)

option(TEMPER_BUILD_TESTS "Build the tests" ON)
option(TEMPER_BUILD_FULL_LIBRARY "Build libtemper, which reads models, and not only libtemper_runtime" ON)
option(TEMPER_BUILD_PYTHON "Build the Python extension, if Python and nanobind are found" ON)

include(cmake/Compiler.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Sanitizers.cmake)
include(cmake/Quick.cmake)
include(cmake/Components.cmake)
include(cmake/Bundle.cmake)
if(WIN32)
  include(cmake/windows/Windows.cmake)
endif()

# In the order of their includes: a component sees only those above it.
foreach(component IN ITEMS support ir analysis plugins passes loop backends plan runtime engine import compiler api serve cli)
  add_subdirectory(src/${component})
endforeach()
# They call the C++ API, which a DLL does not export.
if(NOT WIN32)
  add_subdirectory(src/onnxruntime)
  add_subdirectory(src/tensorrt)
endif()

if(TEMPER_BUILD_PYTHON)
  add_subdirectory(python)
endif()
include(cmake/Install.cmake)
include(cmake/Notices.cmake)

if(WIN32)
  add_subdirectory(tests/windows EXCLUDE_FROM_ALL)
elseif(TEMPER_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(bench)
  # They stand alone, but the tests run them too.
  add_subdirectory(examples/plugin)
  add_subdirectory(examples/detect)
endif()

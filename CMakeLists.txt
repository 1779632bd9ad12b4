cmake_minimum_required(VERSION 3.25)
project(temper VERSION 0.1.0 DESCRIPTION "An inference compiler and runtime" LANGUAGES CXX)

option(TEMPER_BUILD_TESTS "Build the tests" ON)
option(TEMPER_BUILD_FULL_LIBRARY "Build libtemper, which reads models, and not only libtemper_runtime" ON)
option(TEMPER_BUILD_PYTHON "Build the Python extension, if Python and nanobind are found" ON)

include(cmake/Compiler.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Sanitizers.cmake)
include(cmake/Components.cmake)
include(cmake/Bundle.cmake)

# In the order of their includes: a component sees only those above it.
foreach(component IN ITEMS support ir analysis plugins passes loop backends plan runtime engine import compiler api serve cli
                           onnxruntime tensorrt)
  if(EXISTS ${PROJECT_SOURCE_DIR}/src/${component}/CMakeLists.txt)
    add_subdirectory(src/${component})
  endif()
endforeach()

if(TEMPER_BUILD_PYTHON)
  add_subdirectory(python)
endif()
include(cmake/Install.cmake)
include(cmake/Notices.cmake)

if(TEMPER_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(bench)
  # They stand alone, but the tests run them too.
  add_subdirectory(examples/plugin)
  add_subdirectory(examples/detect)
endif()

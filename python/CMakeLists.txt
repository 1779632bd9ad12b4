# The extension uses only the public headers, so it can also be built on its own against an installed Temper:
#   cmake -S python -B DIR -DCMAKE_PREFIX_PATH=INSTALLATION
# Either way, the build folder gets a package that works with PYTHONPATH=DIR/python.

if(CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR)
  cmake_minimum_required(VERSION 3.25)
  project(temper_python LANGUAGES CXX)
  if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release)
  endif()
  find_package(temper CONFIG REQUIRED)
  cmake_path(SET temper_root NORMALIZE ${temper_DIR}/../../..)
else()
  set(temper_root ${PROJECT_BINARY_DIR})
endif()

find_package(Python 3.10 QUIET COMPONENTS Interpreter Development.Module)
if(Python_FOUND)
  execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                  OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  find_package(nanobind CONFIG QUIET)
endif()
if(NOT nanobind_FOUND)
  if(SKBUILD OR CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR)
    message(FATAL_ERROR "The extension needs Python 3.10 or later, its headers, and nanobind")
  endif()
  message(STATUS "Python or nanobind was not found, so the extension is left out")
  return()
endif()

# Debian keeps part of Python's headers there, which a compiler with a sysroot of its own does not search.
add_compile_options("SHELL:-idirafter /usr/include")
set(CMAKE_UNITY_BUILD OFF)  # nanobind's own sources are compiled here too.
set(package ${PROJECT_BINARY_DIR}/python/temper)
nanobind_add_module(temper_python NB_DOMAIN temper NB_SUPPRESS_WARNINGS native/early_launch.cpp native/exchange.cpp
                    native/module.cpp native/network.cpp native/tensors.cpp)
target_link_libraries(temper_python PRIVATE temper::temper)
file(CONFIGURE OUTPUT exports.map CONTENT "{ global: PyInit_*; local: *; };\n")
target_link_options(temper_python PRIVATE LINKER:--version-script=${CMAKE_CURRENT_BINARY_DIR}/exports.map)
set_target_properties(temper_python PROPERTIES OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY ${package})
if(COMMAND temper_bundle)
  temper_bundle(temper_python RPATH "$ORIGIN/lib")
  add_dependencies(temper_python temper_command)
  if(TARGET temper_onnxruntime)
    add_dependencies(temper_python temper_onnxruntime)
  endif()
endif()

# temper.tensorrt binds libnvinfer. Its code is large templates that only pass calls on.
file(GLOB sources CONFIGURE_DEPENDS native/tensorrt/*.cpp)
nanobind_add_module(temper_tensorrt_python NB_DOMAIN temper NB_SUPPRESS_WARNINGS NOMINSIZE ${sources})
target_compile_options(temper_tensorrt_python PRIVATE -O0)
if(TARGET nvinfer)
  target_link_libraries(temper_tensorrt_python PRIVATE nvinfer)
else()
  target_include_directories(temper_tensorrt_python PRIVATE ${temper_root}/lib/tensorrt/include)
  target_link_libraries(temper_tensorrt_python PRIVATE ${temper_root}/lib/tensorrt/lib/libnvinfer.so)
endif()
target_link_libraries(temper_tensorrt_python PRIVATE temper::temper)
target_link_options(temper_tensorrt_python PRIVATE LINKER:--version-script=${CMAKE_CURRENT_BINARY_DIR}/exports.map)
set_target_properties(temper_tensorrt_python PROPERTIES OUTPUT_NAME _tensorrt LIBRARY_OUTPUT_DIRECTORY ${package}
                                                        UNITY_BUILD ON)
if(COMMAND temper_bundle)
  temper_bundle(temper_tensorrt_python RPATH "$ORIGIN/lib/tensorrt/lib:$ORIGIN/lib")
  add_dependencies(temper_python temper_tensorrt_python tensorrt_root)  # Whoever builds the one has the whole package.
endif()

if(SKBUILD)
  install(TARGETS temper_python temper_tensorrt_python LIBRARY DESTINATION .)
  cmake_path(GET nanobind_ROOT PARENT_PATH nanobind_package)
  file(GLOB licences ${nanobind_package}-*.dist-info/licenses/*)
  install(FILES ${licences} DESTINATION share/doc/temper/third-party/nanobind)
endif()

file(MAKE_DIRECTORY ${package})
file(GLOB sources CONFIGURE_DEPENDS temper/*)
list(FILTER sources EXCLUDE REGEX __pycache__)
foreach(source IN LISTS sources ITEMS ${temper_root}/bin ${temper_root}/lib)
  cmake_path(GET source FILENAME name)
  file(CREATE_LINK ${source} ${package}/${name} SYMBOLIC)
endforeach()

# As a wheel's metadata does, this lets `torch.compile` find the back end by its name.
set(metadata ${PROJECT_BINARY_DIR}/python/temper_build.dist-info)
file(CONFIGURE OUTPUT ${metadata}/METADATA CONTENT "Metadata-Version: 2.1\nName: temper-build\nVersion: 0\n")
file(CONFIGURE OUTPUT ${metadata}/entry_points.txt CONTENT "[torch_dynamo_backends]\ntemper = temper.torch:backend\n")

# cmake -S examples/plugin -B DIR -DCMAKE_PREFIX_PATH=INSTALLATION && cmake --build DIR
cmake_minimum_required(VERSION 3.25)
project(example_plugins LANGUAGES CXX)

if(NOT TARGET temper::temper)
  find_package(temper CONFIG REQUIRED)
endif()

# A plugin needs Temper's headers, but not its library.
add_library(example_plugins MODULE plugins.cpp)
target_include_directories(example_plugins PRIVATE $<TARGET_PROPERTY:temper::temper,INTERFACE_INCLUDE_DIRECTORIES>)
target_compile_features(example_plugins PRIVATE cxx_std_20)

# cmake -S examples/detect -B DIR -DCMAKE_PREFIX_PATH=INSTALLATION && cmake --build DIR
cmake_minimum_required(VERSION 3.25)
project(detect LANGUAGES CXX)

if(NOT TARGET temper::temper)
  find_package(temper CONFIG REQUIRED)
endif()
find_package(JPEG REQUIRED)

add_executable(detect detect.cpp picture.cpp)
target_include_directories(detect PRIVATE ../../src/cli/files)  # For orientation.h, which stands alone.
target_link_libraries(detect PRIVATE temper::temper JPEG::JPEG)

if(NOT TARGET nvinfer)
  return()
endif()

# As a user would build it: in C++14, without RTTI, and knowing nothing of Temper.
add_library(tensorrt_test_plugins SHARED plugins/plugins.cpp)
set_target_properties(tensorrt_test_plugins PROPERTIES CXX_STANDARD 14)
target_compile_options(tensorrt_test_plugins PRIVATE ${TEMPER_COLD_OPTIONS} -fno-rtti)
target_link_libraries(tensorrt_test_plugins PRIVATE nvinfer)
temper_bundle(tensorrt_test_plugins RPATH "$ORIGIN/tensorrt/lib")

temper_test(tensorrt DEPENDS nvinfer temper::temper tensorrt_test_plugins)
temper_bundle(tensorrt_test RPATH "$ORIGIN/../lib:$ORIGIN/../lib/tensorrt/lib")

# The fake GPU under the names of NVIDIA's DLLs, and a plugin library. They go into build-windows/tests/windows.
if(NOT WIN32)
  return()
endif()

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
add_compile_options(${TEMPER_COLD_OPTIONS})
add_library(nvcuda SHARED nvcuda.cpp platform.cpp ../fake_gpu/fake_gpu.cpp ../fake_gpu/host_kernel.cpp)
target_include_directories(nvcuda PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(nvcuda PRIVATE temper_cuda)

foreach(major IN ITEMS 12 13)
  add_library(nvrtc64_${major}0_0 SHARED nvrtc.cpp)
  target_include_directories(nvrtc64_${major}0_0 SYSTEM PRIVATE ${CUDA_INCLUDE_DIR})
  target_compile_definitions(nvrtc64_${major}0_0 PRIVATE FAKE_NVRTC_MAJOR=${major})
endforeach()

add_library(plugins SHARED ${PROJECT_SOURCE_DIR}/examples/plugin/plugins.cpp)
target_include_directories(plugins PRIVATE ${PROJECT_SOURCE_DIR}/include)

add_custom_target(windows_test_programs DEPENDS nvcuda nvrtc64_120_0 nvrtc64_130_0 plugins)

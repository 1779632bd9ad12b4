temper_component(cuda RECURSE DEPENDS temper_cpu temper_loop Threads::Threads)

# Only headers: the driver and the libraries are opened at run time.
find_path(CUDA_INCLUDE_DIR cuda.h PATH_SUFFIXES ../targets/x86_64-linux/include ../targets/sbsa-linux/include
          targets/x86_64-linux/include targets/sbsa-linux/include PATHS /usr/local/cuda/include REQUIRED)
target_include_directories(temper_cuda SYSTEM PUBLIC ${CUDA_INCLUDE_DIR})

# Device code is compiled by NVRTC, so every .cuh file below this folder is embedded as text.
file(GLOB_RECURSE device_sources CONFIGURE_DEPENDS *.cuh)
set(embedded ${CMAKE_CURRENT_BINARY_DIR}/embedded_sources.cpp)
add_custom_command(
  OUTPUT ${embedded}
  COMMAND ${CMAKE_COMMAND} "-DFILES=${device_sources}" -DROOT=${PROJECT_SOURCE_DIR}/src -DOUTPUT=${embedded} -P
          ${CMAKE_CURRENT_SOURCE_DIR}/EmbedSources.cmake
  DEPENDS ${device_sources} EmbedSources.cmake
  VERBATIM)
target_sources(temper_cuda PRIVATE ${embedded})
temper_separate_sources(${embedded})  # So that no other source needs it to have been generated.
temper_separate_sources(libraries/cudnn_tactic.cpp)  # It opens the namespace of cuDNN's names.
temper_hot_sources(kernels/quantized_packing.cpp)

set_property(SOURCE worker/main.cpp PROPERTY HEADER_FILE_ONLY ON)
add_subdirectory(worker)
add_dependencies(temper_cuda temper_nvrtc)

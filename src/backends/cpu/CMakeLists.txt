option(TEMPER_WITH_ONEDNN "Offer oneDNN's kernels too, if its thread-pool build is found" ON)
option(TEMPER_WITH_AVX512 "On x86, compile the vector kernels for AVX-512 too" ON)

find_path(HWY_INCLUDE_DIR hwy/highway.h REQUIRED)

temper_component(cpu DEPENDS temper_loop Threads::Threads)
file(GLOB sources CONFIGURE_DEPENDS loop/*.cpp primitives/*.cpp gemm/*.cpp attention/*.cpp paged/*.cpp)
file(GLOB vector_sources CONFIGURE_DEPENDS simd/*.cpp)
target_sources(temper_cpu PRIVATE ${sources} ${vector_sources})
target_include_directories(temper_cpu SYSTEM PRIVATE ${HWY_INCLUDE_DIR})
temper_separate_sources(${vector_sources})  # Each includes itself, once for each instruction set.
if(NOT TEMPER_WITH_AVX512)
  target_compile_definitions(temper_cpu PRIVATE TEMPER_WITHOUT_AVX512)
endif()
if(TEMPER_SANITIZE)  # Highway then checks its arguments, and reports through its library.
  find_library(HWY_LIBRARY hwy REQUIRED)
  target_link_libraries(temper_cpu PRIVATE ${HWY_LIBRARY})
endif()
# Slabs are read as several types of one size.
target_compile_options(temper_cpu PRIVATE -fno-strict-aliasing)
temper_hot_sources(${vector_sources} loop/access.cpp loop/checks.cpp loop/tile_runner.cpp primitives/sort.cpp
                   gemm/conv_rows.cpp gemm/gemm_tactic.cpp gemm/integer_winograd_tactic.cpp
                   gemm/bands.cpp gemm/rescaling.cpp gemm/panel_packing.cpp gemm/quads.cpp
                   gemm/strips.cpp gemm/tap_packing.cpp gemm/tiled_depthwise_tactic.cpp
                   gemm/winograd_launch.cpp gemm/winograd_tiles.cpp)
temper_hot_sources(primitives/choose_tokens.cpp primitives/dft.cpp primitives/scan.cpp primitives/scatter.cpp)
temper_hot_sources(attention/split_kv_attention.cpp paged/paged_operands.cpp paged/query_tile.cpp)
# Interleaves independent chains of operations, which g++ does not do on x86 unless asked.
set_property(SOURCE simd/maps.cpp APPEND PROPERTY COMPILE_OPTIONS "$<$<CXX_COMPILER_ID:GNU>:-fschedule-insns;-fsched-pressure>")
# Keeps chains that the source interleaves that way.
set_property(SOURCE simd/activations.cpp simd/softmax.cpp APPEND PROPERTY COMPILE_OPTIONS $<$<CXX_COMPILER_ID:GNU>:-fno-tree-ter>)
set_property(SOURCE simd/rescale.cpp APPEND PROPERTY COMPILE_OPTIONS -ffp-contract=off)

if(TEMPER_WITH_ONEDNN)
  find_package(dnnl CONFIG QUIET)
endif()
if(dnnl_FOUND AND DNNL_CPU_RUNTIME STREQUAL "THREADPOOL")
  file(GLOB onednn_sources CONFIGURE_DEPENDS onednn/*.cpp)
  target_sources(temper_cpu PRIVATE ${onednn_sources})
  target_link_libraries(temper_cpu PRIVATE DNNL::dnnl)
  set_property(SOURCE cpu_device.cpp APPEND PROPERTY COMPILE_DEFINITIONS TEMPER_HAS_ONEDNN)
endif()

find_path(HWY_INCLUDE_DIR hwy/highway.h REQUIRED)

temper_component(cpu RECURSE DEPENDS temper_loop Threads::Threads)
target_include_directories(temper_cpu SYSTEM PRIVATE ${HWY_INCLUDE_DIR})

# Slabs are read as several types of one size.
target_compile_options(temper_cpu PRIVATE -fno-strict-aliasing)
file(GLOB vector_sources CONFIGURE_DEPENDS simd/*.cpp)
temper_hot_sources(${vector_sources} loop/access.cpp loop/tile_runner.cpp primitives/sort.cpp
                   products/conv_rows.cpp products/winograd_tactic.cpp)

# Language, warnings and optimisation.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
# The compiler's own code gains little from more than -O1 and takes much longer to build. Code that a run spends its
# time in asks for more, with temper_hot_sources. Tests, and large templates that run once, get less.
set(CMAKE_CXX_FLAGS_RELEASE "-O1")
set(TEMPER_HOT_OPTIONS $<$<NOT:$<CONFIG:Debug>>:-O3>)
set(TEMPER_COLD_OPTIONS -O0)

find_program(CCACHE ccache)
if(CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  # With relative paths, other clones and the build of a wheel find the same objects.
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE} base_dir=${PROJECT_SOURCE_DIR})
endif()

option(TEMPER_WARNINGS_AS_ERRORS "Stop at a compiler warning" OFF)
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -Wno-sign-compare -Wno-psabi
                    $<$<BOOL:${TEMPER_WARNINGS_AS_ERRORS}>:-Werror>)
# As on x86, so that both compute the same constants. Kernels ask for fused multiply-adds by name.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "aarch64")
  add_compile_options(-fsigned-char -ffp-contract=off)
endif()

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

# Most of a source's time goes into its headers, so sources are compiled several at a time. The names that are private to
# a file must therefore differ from those of the other files in its component. A source with options of its own is
# compiled alone.
option(CMAKE_UNITY_BUILD "Compile several sources at a time" ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 12 CACHE STRING "How many; 0 is a whole component")
set(CMAKE_UNITY_BUILD_RELOCATABLE ON)  # For ccache.

find_program(CCACHE ccache)
if(CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  # With relative paths, other clones and the build of a wheel find the same objects.
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE} base_dir=${PROJECT_SOURCE_DIR} hash_dir=false)
endif()

option(TEMPER_WARNINGS_AS_ERRORS "Stop at a compiler warning" OFF)
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -Wno-sign-compare -Wno-psabi
                    $<$<BOOL:${TEMPER_WARNINGS_AS_ERRORS}>:-Werror>)
# As on x86, so that both compute the same constants. Kernels ask for fused multiply-adds by name.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "aarch64")
  add_compile_options(-fsigned-char -ffp-contract=off)
endif()

# Builds under a sanitizer, which `scripts/sanitize` and `scripts/fuzz` make. They are set up to compile quickly: -Og
# compiles as fast as -O0, and reading the standard headers would be half of the rest.

set(TEMPER_SANITIZE "" CACHE STRING "`address`, which includes undefined behaviour, or `thread`")

# temper_precompiled_headers(TARGET library|test)
function(temper_precompiled_headers target kind)
  if(TEMPER_SANITIZE)
    target_precompile_headers(${target} REUSE_FROM ${kind}_headers)
    target_compile_options(${target} PRIVATE -fPIC)  # As the header was compiled, in a program too.
  endif()
endfunction()

# temper_hide_sanitizer(file...)
# For sources that include Protocol Buffers, whose headers would expect a library that was built with the sanitizer too.
function(temper_hide_sanitizer)
  if(TEMPER_SANITIZE)
    set_property(SOURCE ${ARGN} APPEND PROPERTY COMPILE_OPTIONS -U__SANITIZE_ADDRESS__ -U__SANITIZE_THREAD__)
    set_property(SOURCE ${ARGN} PROPERTY SKIP_PRECOMPILE_HEADERS ON)
  endif()
endfunction()

if(NOT TEMPER_SANITIZE)
  return()
elseif(TEMPER_SANITIZE STREQUAL "address")
  # The checks that are left out make the code twice as large, and find what AddressSanitizer finds anyway.
  set(sanitizers -fsanitize=address,undefined,float-cast-overflow -fno-sanitize=vptr,null,object-size,pointer-overflow)
  if(NOT TEMPER_LIBFUZZER)  # The fuzzer notes a fault, and goes on.
    list(APPEND sanitizers -fno-sanitize-recover=all)
  endif()
  add_compile_definitions(_GLIBCXX_ASSERTIONS)
elseif(TEMPER_SANITIZE STREQUAL "thread")
  set(sanitizers -fsanitize=thread)
else()
  message(FATAL_ERROR "TEMPER_SANITIZE is ${TEMPER_SANITIZE}, and not `address` or `thread`")
endif()
set(CMAKE_CXX_FLAGS_RELEASE "")
set(TEMPER_HOT_OPTIONS -O1)
set(TEMPER_COLD_OPTIONS "")
add_compile_options(-Og -g1 -pipe -fno-omit-frame-pointer -Wno-maybe-uninitialized ${sanitizers})
add_link_options(${sanitizers})
unset(CMAKE_CXX_COMPILER_LAUNCHER)  # ccache passes on what uses a precompiled header.

if(TEMPER_LIBFUZZER)
  add_library(temper_coverage STATIC tests/fuzz/coverage.cpp)
  target_compile_options(temper_coverage PRIVATE -O2 -fno-sanitize=all)
  target_link_options(temper_coverage INTERFACE LINKER:--wrap=__sanitizer_cov_trace_pc)
  link_libraries($<BUILD_INTERFACE:temper_coverage>)
  add_compile_options(-fsanitize-coverage=trace-pc)
  list(APPEND TEMPER_HOT_OPTIONS -fno-sanitize-coverage=trace-pc)
endif()

set(library_headers algorithm array atomic bit charconv chrono cmath cstring deque filesystem functional limits map memory
                    mutex numeric optional set span string unordered_map variant vector fmt/base.h)
set(test_headers ${library_headers} gmock/gmock.h)
file(CONFIGURE OUTPUT empty.cpp CONTENT "")
foreach(headers IN ITEMS library_headers test_headers)
  add_library(${headers} OBJECT EXCLUDE_FROM_ALL ${PROJECT_BINARY_DIR}/empty.cpp)
  list(TRANSFORM ${headers} REPLACE ".+" "<\\0>")
  target_precompile_headers(${headers} PRIVATE ${${headers}})
endforeach()

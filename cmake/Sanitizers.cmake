# Builds under a sanitizer, which `scripts/sanitize` and `scripts/fuzz` make.
# They use -Og, which compiles as fast as -O0.

set(TEMPER_SANITIZE "" CACHE STRING "`address`, which includes undefined behaviour, or `thread`")

if(NOT TEMPER_SANITIZE)
  return()
elseif(TEMPER_SANITIZE STREQUAL "address")
  # The checks that are left out make the code twice as large, and find what AddressSanitizer finds anyway.
  set(sanitizers -fsanitize=address,undefined,float-cast-overflow -fno-sanitize=vptr,null,object-size,pointer-overflow)
  if(NOT TEMPER_LIBFUZZER)  # The fuzzer notes a fault, and goes on.
    list(APPEND sanitizers -fno-sanitize-recover=all)
  endif()
  # The run-time library leaves that check off, so its code would never run.
  list(APPEND sanitizers --param=asan-use-after-return=0)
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

if(TEMPER_LIBFUZZER)
  add_library(temper_coverage STATIC tests/fuzz/coverage.cpp)
  target_compile_options(temper_coverage PRIVATE -O2 -fno-sanitize=all)
  target_link_options(temper_coverage INTERFACE LINKER:--wrap=__sanitizer_cov_trace_pc)
  link_libraries($<BUILD_INTERFACE:temper_coverage>)
  add_compile_options(-fsanitize-coverage=trace-pc)
  list(APPEND TEMPER_HOT_OPTIONS -fno-sanitize-coverage=trace-pc)
endif()

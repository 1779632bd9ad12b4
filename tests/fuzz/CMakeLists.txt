# The fuzzer is only built on request, by scripts/fuzz.
if(TEMPER_LIBFUZZER)
  add_executable(fuzz EXCLUDE_FROM_ALL libfuzzer.cpp targets.cpp)
  target_include_directories(fuzz PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(fuzz PRIVATE ${TEMPER_LIBFUZZER} temper_cli)
  target_link_options(fuzz PRIVATE LINKER:--wrap=__sanitizer_cov_trace_pc)
  set_property(SOURCE libfuzzer.cpp APPEND PROPERTY COMPILE_OPTIONS -fno-sanitize=all -fno-sanitize-coverage=trace-pc,trace-cmp)
endif()

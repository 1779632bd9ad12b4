# The fuzzer is only built on request, by scripts/fuzz.
if(TEMPER_LIBFUZZER)
  # Of the command, only its readers of files.
  file(GLOB readers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/cli/files/*.cpp)
  add_executable(fuzz EXCLUDE_FROM_ALL libfuzzer.cpp mutate.cpp targets.cpp ${readers})
  target_include_directories(fuzz PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(fuzz PRIVATE ${TEMPER_LIBFUZZER} temper_api temper_file_formats)
  target_link_options(fuzz PRIVATE LINKER:--wrap=mmap)
  set_property(SOURCE libfuzzer.cpp mutate.cpp APPEND PROPERTY COMPILE_OPTIONS -fno-sanitize-coverage=trace-pc)
endif()

add_library(temper_testing STATIC run_graph.cpp)
target_compile_options(temper_testing PRIVATE ${TEMPER_COLD_OPTIONS})
target_include_directories(temper_testing PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(temper_testing PUBLIC temper_runtime GTest::gmock)

temper_component(random_graph DEPENDS temper_ir GTest::gtest)
target_include_directories(temper_random_graph PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_compile_options(temper_random_graph PRIVATE ${TEMPER_COLD_OPTIONS})

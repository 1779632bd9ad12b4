temper_test(runtime DEPENDS temper_testing temper_cpu)

temper_test(plan DEPENDS temper_testing temper_cpu)

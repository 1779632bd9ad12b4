temper_test(cpu DEPENDS temper_cpu temper_testing)

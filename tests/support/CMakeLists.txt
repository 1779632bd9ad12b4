temper_test(support DEPENDS temper_support)

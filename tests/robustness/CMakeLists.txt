temper_test(robustness DEPENDS temper_api)

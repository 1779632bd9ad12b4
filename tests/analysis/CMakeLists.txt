temper_test(analysis DEPENDS temper_analysis)

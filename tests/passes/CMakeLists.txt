temper_test(passes DEPENDS temper_passes)

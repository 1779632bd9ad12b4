temper_test(text DEPENDS temper_ir)

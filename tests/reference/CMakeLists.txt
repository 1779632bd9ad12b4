temper_test(reference DEPENDS temper_ir)

temper_test(ir DEPENDS temper_ir)

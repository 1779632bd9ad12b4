temper_test(engine DEPENDS temper_engine)

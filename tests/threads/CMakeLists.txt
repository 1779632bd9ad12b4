temper_test(threads DEPENDS temper_api)

temper_test(api DEPENDS temper_api)

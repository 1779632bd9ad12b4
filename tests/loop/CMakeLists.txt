temper_test(loop DEPENDS temper_loop temper_random_graph)

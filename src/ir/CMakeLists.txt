temper_component(ir RECURSE DEPENDS temper_support)

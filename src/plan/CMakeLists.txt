temper_component(plan DEPENDS temper_loop)

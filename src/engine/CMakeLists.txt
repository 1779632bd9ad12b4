temper_component(engine DEPENDS temper_plan temper_ir)

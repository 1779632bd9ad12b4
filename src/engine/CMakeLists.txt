temper_component(engine DEPENDS temper_runtime temper_ir)

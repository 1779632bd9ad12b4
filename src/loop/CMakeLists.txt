temper_component(loop DEPENDS temper_ir)

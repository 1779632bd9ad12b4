temper_component(analysis DEPENDS temper_ir)

temper_component(plugins DEPENDS temper_ir)

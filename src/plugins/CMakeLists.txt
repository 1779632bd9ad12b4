temper_component(plugins DEPENDS temper_ir ${CMAKE_DL_LIBS})

temper_component(passes RECURSE DEPENDS temper_ir)
temper_hot_sources(weights.cpp)

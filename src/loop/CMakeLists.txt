temper_component(loop DEPENDS temper_ir)
temper_hot_sources(value_ranges.cpp)

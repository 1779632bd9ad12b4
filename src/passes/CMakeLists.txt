temper_component(passes RECURSE DEPENDS temper_ir)
temper_hot_sources(weights.cpp weight_rounding.cpp precision/histogram.cpp precision/quantize_gemms.cpp precision/input_ranges.cpp)

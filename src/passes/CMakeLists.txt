temper_component(passes RECURSE DEPENDS temper_ir)
temper_hot_sources(weights.cpp precision/histogram.cpp precision/int8.cpp precision/int8_calibration.cpp)

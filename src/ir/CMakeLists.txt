temper_component(ir RECURSE DEPENDS temper_support)
temper_hot_sources(reference/arithmetic.cpp reference/indexing.cpp reference/movement.cpp reference/odometer.cpp
                   reference/gemms.cpp reference/scalar.cpp packed_weights.cpp)

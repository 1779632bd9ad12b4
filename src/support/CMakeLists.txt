temper_component(support DEPENDS Threads::Threads)
temper_hot_sources(dtype.cpp hash.cpp tensor.cpp tensors.cpp)

temper_component(support DEPENDS Threads::Threads)
temper_hot_sources(dtype.cpp hash.cpp tensor.cpp tensors.cpp)
temper_separate_sources(text.cpp)  # It holds fmt's implementation, which must come before any use.
set_property(SOURCE version.cpp APPEND PROPERTY COMPILE_DEFINITIONS TEMPER_VERSION="${PROJECT_VERSION}")

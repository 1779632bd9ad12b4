temper_component(runtime DEPENDS temper_engine temper_passes temper_plan temper_plugins)
temper_hot_sources(frame.cpp session.cpp)

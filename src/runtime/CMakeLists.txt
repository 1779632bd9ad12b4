temper_component(runtime DEPENDS temper_plan)
temper_hot_sources(frame.cpp session.cpp)

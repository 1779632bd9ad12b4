temper_component(api DEPENDS temper_engine temper_import temper_passes temper_runtime temper_plan temper_backends)
set_property(SOURCE engine.cpp APPEND PROPERTY COMPILE_DEFINITIONS TEMPER_VERSION="${PROJECT_VERSION}")

# The public symbols are all in these two components, so they go in whole.
add_library(temper SHARED $<TARGET_OBJECTS:temper_api> $<TARGET_OBJECTS:temper_support>)
add_library(temper::temper ALIAS temper)
target_link_libraries(temper PRIVATE temper_api)
target_include_directories(temper PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
target_compile_features(temper PUBLIC cxx_std_20)
# Never unloaded, since its threads and its exit handlers may outlive a `dlclose`.
target_link_options(temper PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:-z,defs
                    LINKER:-z,nodelete)
set_property(TARGET temper APPEND PROPERTY LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
temper_bundle(temper)

include(${PROJECT_SOURCE_DIR}/cmake/Protobuf.cmake)

temper_component(import RECURSE DEPENDS temper_ir temper_plugins)
file(GLOB_RECURSE schemas CONFIGURE_DEPENDS *.proto)
temper_schemas(temper_import ${schemas})
temper_hide_sanitizer(onnx/parse.cpp)

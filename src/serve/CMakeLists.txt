find_package(nlohmann_json CONFIG REQUIRED)
# Header-only, and without the TLS and compression libraries that its CMake package would bring.
find_path(HTTPLIB_INCLUDE_DIR httplib.h REQUIRED)

temper_component(serve DEPENDS temper_api)
target_include_directories(temper_serve SYSTEM PRIVATE ${HTTPLIB_INCLUDE_DIR})
target_link_libraries(temper_serve PRIVATE nlohmann_json::nlohmann_json)

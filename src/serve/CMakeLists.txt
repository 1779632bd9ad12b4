find_package(nlohmann_json CONFIG REQUIRED)
# Asio, Beast and JSON, as headers alone.
find_path(BOOST_INCLUDE_DIR boost/beast.hpp REQUIRED)

temper_component(serve DEPENDS temper_api)
target_include_directories(temper_serve SYSTEM PRIVATE ${BOOST_INCLUDE_DIR})
target_link_libraries(temper_serve PRIVATE nlohmann_json::nlohmann_json "$<$<PLATFORM_ID:Windows>:ws2_32;mswsock>")
temper_separate_sources(http_server.cpp json_reader.cpp)

find_package(CLI11 CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
find_package(indicators CONFIG REQUIRED)
find_package(JPEG REQUIRED)
find_package(PNG REQUIRED)
find_package(ZLIB REQUIRED)

temper_component(cli RECURSE DEPENDS temper_serve)
target_link_libraries(temper_cli PRIVATE CLI11::CLI11 nlohmann_json::nlohmann_json indicators::indicators JPEG::JPEG
                                         PNG::PNG ZLIB::ZLIB ${CMAKE_DL_LIBS})
# The page of `inspect --html` is put together from its three sources.
foreach(part IN ITEMS html css js)
  file(READ page/page.${part} page_${part})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS page/page.${part})
endforeach()
string(CONFIGURE "${page_html}" page @ONLY)
file(CONFIGURE OUTPUT page.inc CONTENT [[R"temper_page(@page@)temper_page"]] @ONLY)
set_property(SOURCE page/page.cpp APPEND PROPERTY INCLUDE_DIRECTORIES ${CMAKE_CURRENT_BINARY_DIR})

# Their libraries are large templates that run once.
set_property(SOURCE command_line.cpp json.cpp progress_bar.cpp APPEND PROPERTY COMPILE_OPTIONS ${TEMPER_COLD_OPTIONS})

# The command shows more of an engine than the public API does, so it links the components and not libtemper.
# Its `main` is in temper_cli.
add_executable(temper_command $<TARGET_OBJECTS:temper_cli>)
target_link_libraries(temper_command PRIVATE temper_cli)
set_target_properties(temper_command PROPERTIES OUTPUT_NAME temper)
temper_bundle(temper_command)

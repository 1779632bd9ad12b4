find_package(CLI11 CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
find_package(indicators CONFIG REQUIRED)
find_package(JPEG REQUIRED)
find_package(PNG REQUIRED)
find_package(ZLIB REQUIRED)
find_library(WEBP_LIBRARY webp REQUIRED)
find_library(WEBP_DEMUX_LIBRARY webpdemux REQUIRED)
if(NOT WIN32)
  find_library(ZIP_LIBRARY zip REQUIRED)
  # Leptonica only reads BMP here. Where libraries are bundled, the linker takes that much (150 kB) from its archive,
  # and so needs none of the 7 MB that the shared library would bring along.
  if(TARGET temper-cxx)
    find_library(LEPTONICA_LIBRARY libleptonica.a REQUIRED)
  endif()
  find_library(LEPTONICA_LIBRARY NAMES leptonica lept REQUIRED)
endif()

# What the sources in files/ need.
add_library(temper_file_formats INTERFACE)
target_link_libraries(temper_file_formats INTERFACE ${LEPTONICA_LIBRARY} ${WEBP_DEMUX_LIBRARY} ${WEBP_LIBRARY}
                                                    ${ZIP_LIBRARY} JPEG::JPEG PNG::PNG ZLIB::ZLIB)
target_link_options(temper_file_formats INTERFACE LINKER:--gc-sections)

temper_component(cli RECURSE DEPENDS temper_serve)
target_link_libraries(temper_cli PRIVATE CLI11::CLI11 nlohmann_json::nlohmann_json indicators::indicators
                                         temper_file_formats)
# The page of `inspect --html` is put together from its three sources.
foreach(part IN ITEMS html css js)
  file(READ page/page.${part} page_${part})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS page/page.${part})
endforeach()
string(CONFIGURE "${page_html}" page @ONLY)
file(CONFIGURE OUTPUT page.inc CONTENT [[R"temper_page(@page@)temper_page"]] @ONLY)
set_property(SOURCE page/page.cpp APPEND PROPERTY INCLUDE_DIRECTORIES ${CMAKE_CURRENT_BINARY_DIR})

temper_separate_sources(files/decode_bmp.cpp files/windows/decode_bmp.cpp)  # Their libraries have many short global names.
if(WIN32)
  set_property(SOURCE files/decode_bmp.cpp files/zip.cpp PROPERTY HEADER_FILE_ONLY ON)
  set_property(SOURCE files/windows/decode_bmp.cpp PROPERTY COMPILE_OPTIONS -isystem ${TEMPER_STB_INCLUDE_DIR})
else()
  set_property(SOURCE files/windows/decode_bmp.cpp files/windows/zip.cpp PROPERTY HEADER_FILE_ONLY ON)
endif()
# Their libraries are large templates that run once.
set_property(SOURCE command_line.cpp json.cpp progress_bar.cpp APPEND PROPERTY COMPILE_OPTIONS ${TEMPER_COLD_OPTIONS})

# The command shows more of an engine than the public API does, so it links the components and not libtemper.
# Its `main` is in temper_cli.
add_executable(temper_command $<TARGET_OBJECTS:temper_cli>)
target_link_libraries(temper_command PRIVATE temper_cli)
set_target_properties(temper_command PROPERTIES OUTPUT_NAME temper)
temper_bundle(temper_command)

# Protocol Buffers, set up to share a process with other copies of it (PyTorch's, ONNX's): the library is linked
# statically, and our schemas have package names of their own.

find_package(ZLIB REQUIRED)
find_program(TEMPER_PROTOC protoc REQUIRED)
set(TEMPER_PROTOBUF_LITE_ARCHIVE "" CACHE FILEPATH "A libprotobuf-lite.a from before protobuf needed abseil, to use instead")
if(TEMPER_PROTOBUF_LITE_ARCHIVE)
  set(TEMPER_PROTOBUF_LIBRARIES ${TEMPER_PROTOBUF_LITE_ARCHIVE})
else()
  find_package(absl CONFIG REQUIRED)
  find_package(protobuf CONFIG REQUIRED)
  find_library(TEMPER_PROTOBUF_ARCHIVE libprotobuf.a REQUIRED)
  find_library(TEMPER_UTF8_ARCHIVE libutf8_validity.a REQUIRED)
  get_target_property(abseil protobuf::libprotobuf INTERFACE_LINK_LIBRARIES)
  list(FILTER abseil INCLUDE REGEX "^absl::")
  set(TEMPER_PROTOBUF_LIBRARIES ${TEMPER_PROTOBUF_ARCHIVE} ${TEMPER_UTF8_ARCHIVE} ${abseil})
endif()

# temper_schemas(TARGET file.proto...)
# Compiles schemas under src/ into TARGET. That of src/a/b.proto is included as "a/b.pb.h", which is a heavy header.
function(temper_schemas target)
  set(generated ${PROJECT_BINARY_DIR}/generated)
  file(MAKE_DIRECTORY ${generated})
  foreach(schema IN LISTS ARGN)
    file(RELATIVE_PATH name ${PROJECT_SOURCE_DIR}/src ${schema})
    string(REGEX REPLACE "\\.proto$" ".pb" stem ${generated}/${name})
    add_custom_command(OUTPUT ${stem}.cc ${stem}.h DEPENDS ${schema} VERBATIM
                       COMMAND ${TEMPER_PROTOC} -I ${PROJECT_SOURCE_DIR}/src --cpp_out ${generated} ${schema})
    target_sources(${target} PRIVATE ${stem}.cc ${stem}.h)
    # Without NDEBUG, destroying a message whose parsing ran out of memory fails an assertion, which aborts.
    set_source_files_properties(${stem}.cc PROPERTIES COMPILE_OPTIONS -w COMPILE_DEFINITIONS NDEBUG)
    temper_hide_sanitizer(${stem}.cc)
  endforeach()

  target_include_directories(${target} SYSTEM PRIVATE ${generated})
  target_link_libraries(${target} PRIVATE ${TEMPER_PROTOBUF_LIBRARIES} ZLIB::ZLIB)
endfunction()

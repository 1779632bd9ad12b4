# TensorRT's API over libtemper, in a folder that is laid out as TensorRT's own: lib/tensorrt/{include,lib,bin}.
if(NOT TARGET temper)
  return()
endif()

set(root ${PROJECT_BINARY_DIR}/lib/tensorrt)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(nvinfer SHARED ${sources})
# It only describes networks and passes calls on.
target_compile_options(nvinfer PRIVATE ${TEMPER_COLD_OPTIONS})
target_include_directories(nvinfer PUBLIC ${PROJECT_SOURCE_DIR}/include/tensorrt)
target_link_libraries(nvinfer PRIVATE temper::temper temper_support ${CMAKE_DL_LIBS})
target_link_options(nvinfer PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:-z,defs
                    LINKER:-z,nodelete)
set_target_properties(nvinfer PROPERTIES LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map UNITY_BUILD_BATCH_SIZE 9
                                         LIBRARY_OUTPUT_DIRECTORY ${root}/lib)
temper_bundle(nvinfer RPATH "$ORIGIN/../..")
add_custom_target(tensorrt_root DEPENDS nvinfer)

# Builds name these too, and programs open them. All that they have is a need for libnvinfer.
file(CONFIGURE OUTPUT companion.cpp CONTENT [[
extern "C" int getInferLibVersion();
extern "C" __attribute__((visibility("default"))) int temper_tensorrt_version() { return getInferLibVersion(); }
]])
add_library(nvinfer_companion OBJECT ${CMAKE_CURRENT_BINARY_DIR}/companion.cpp)
set(libraries nvinfer_plugin nvinfer_vc_plugin nvinfer_lean nvinfer_dispatch nvonnxparser nvparsers nvcaffe_parser)
foreach(name IN LISTS libraries)
  add_library(${name} SHARED $<TARGET_OBJECTS:nvinfer_companion>)
  target_link_libraries(${name} PRIVATE nvinfer)
  set_target_properties(${name} PROPERTIES LINKER_LANGUAGE CXX LIBRARY_OUTPUT_DIRECTORY ${root}/lib)
  temper_bundle(${name} RPATH "$ORIGIN")
  add_dependencies(tensorrt_root ${name})
endforeach()

file(MAKE_DIRECTORY ${root})
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/include/tensorrt ${root}/include SYMBOLIC)
configure_file(trtexec ${root}/bin/trtexec COPYONLY)

install(TARGETS nvinfer ${libraries} LIBRARY DESTINATION lib/tensorrt/lib)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/tensorrt/ DESTINATION lib/tensorrt/include)
install(PROGRAMS trtexec DESTINATION lib/tensorrt/bin)

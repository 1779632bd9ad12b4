# The execution provider: a library that ONNX Runtime loads. It needs ONNX Runtime's headers, but not its library.
if(NOT TARGET temper)
  return()
endif()
find_path(ONNXRUNTIME_INCLUDE_DIR onnxruntime_env_config_keys.h PATH_SUFFIXES onnxruntime onnxruntime/core/session)
if(NOT ONNXRUNTIME_INCLUDE_DIR)
  message(STATUS "The headers of ONNX Runtime 1.24 or later were not found, so the execution provider is left out")
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(temper_onnxruntime MODULE ${sources})
target_include_directories(temper_onnxruntime PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_include_directories(temper_onnxruntime SYSTEM PRIVATE ${ONNXRUNTIME_INCLUDE_DIR})
target_link_libraries(temper_onnxruntime PRIVATE temper)
file(CONFIGURE OUTPUT exports.map CONTENT "{ global: CreateEpFactories; ReleaseEpFactory; local: *; };\n")
# Never unloaded, since tensors that its allocator made may outlive its registration.
target_link_options(temper_onnxruntime PRIVATE LINKER:--version-script=${CMAKE_CURRENT_BINARY_DIR}/exports.map
                    LINKER:-z,defs LINKER:-z,nodelete)
temper_bundle(temper_onnxruntime)
install(TARGETS temper_onnxruntime LIBRARY DESTINATION lib)

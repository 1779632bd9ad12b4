temper_component(import RECURSE DEPENDS temper_ir temper_plugins)
# The runtime library has its own import.cpp, and needs the element types of storage.cpp.
# It takes the formulas of layers/ without the plugins, which would bring the importers along.
temper_separate_sources(import.cpp onnx/storage.cpp layers/plugins.cpp layers/layer_graph.cpp)

# Each folder is compiled as one unit, so that the runtime library can take some of them without any importer.
set_property(TARGET temper_import PROPERTY UNITY_BUILD_MODE GROUP)
file(GLOB_RECURSE sources RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cpp)
foreach(source IN LISTS sources)
  cmake_path(GET source PARENT_PATH folder)
  string(MAKE_C_IDENTIFIER import/${folder} group)
  set_property(SOURCE ${source} PROPERTY UNITY_GROUP ${group})
endforeach()

temper_component(api DEPENDS temper_compiler)
temper_separate_sources(c_api.cpp c_context.cpp c_options.cpp)  # They open our namespace to the global one.

# `Network` checks its layers with the ONNX importer, so the runtime library goes without it.
temper_separate_sources(network.cpp)
set(network_object "/network\\.cpp\\.")

# public_library(TARGET NAME FILE_STEM [source...])
# The library that users link as temper::NAME. The sources take the place of those in the components' archives.
function(public_library target name stem)
  # The public symbols are all in these two components, so they go in whole.
  add_library(${target} SHARED ${ARGN} $<FILTER:$<TARGET_OBJECTS:temper_api>,EXCLUDE,${network_object}>
              $<TARGET_OBJECTS:temper_support>)
  add_library(temper::${name} ALIAS ${target})
  set_target_properties(${target} PROPERTIES EXPORT_NAME ${name} OUTPUT_NAME ${stem})
  target_link_libraries(${target} PRIVATE temper_api)
  target_include_directories(${target} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
  target_compile_features(${target} PUBLIC cxx_std_20)
  if(WIN32)
    temper_export_c_api(${target})
  else()
    # Never unloaded, since its threads and its exit handlers may outlive a `dlclose`.
    target_link_options(${target} PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:-z,defs
                        LINKER:-z,nodelete)
    set_property(TARGET ${target} APPEND PROPERTY LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
  endif()
  temper_bundle(${target})
  set_property(GLOBAL APPEND PROPERTY TEMPER_PUBLIC_LIBRARIES ${target})
endfunction()

if(TEMPER_BUILD_FULL_LIBRARY)
  public_library(temper temper temper $<FILTER:$<TARGET_OBJECTS:temper_api>,INCLUDE,${network_object}>)
endif()
# A wheel has no use for it.
if(NOT SKBUILD)
  public_library(temper_runtime_library runtime temper_runtime runtime_only/without_importers.cpp)
  if(TARGET temper)
    add_dependencies(temper temper_runtime_library)  # Whoever builds the one can then install.
  endif()
endif()

# `cmake --install` gives a folder that works wherever it is moved: bin/, lib/ and include/, with the files by which
# CMake and pkg-config find them. A wheel holds the same folder inside the Python package.

include(CMakePackageConfigHelpers)

get_property(libraries GLOBAL PROPERTY TEMPER_PUBLIC_LIBRARIES)
# All that an installation needs, without the tests and the Python extension.
add_custom_target(installed DEPENDS ${libraries} temper_command)
foreach(part IN ITEMS temper_onnxruntime tensorrt_root)
  if(TARGET ${part})
    add_dependencies(installed ${part})
  endif()
endforeach()

install(TARGETS ${libraries} EXPORT temper LIBRARY DESTINATION lib)
install(TARGETS temper_command RUNTIME DESTINATION bin)
if(WIN32)
  install(DIRECTORY include/temper DESTINATION include FILES_MATCHING REGEX "/(c_api|export|plugin|plugin_abi)\\.h$")
else()
  install(DIRECTORY ${PROJECT_BINARY_DIR}/lib/ DESTINATION lib USE_SOURCE_PERMISSIONS FILES_MATCHING PATTERN "libtemper-*"
          PATTERN tensorrt EXCLUDE)
  install(DIRECTORY include/temper DESTINATION include)
endif()
install(FILES LICENSE DESTINATION share/doc/temper)

install(EXPORT temper NAMESPACE temper:: FILE temperConfig.cmake DESTINATION lib/cmake/temper)
write_basic_package_version_file(temperConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/temperConfigVersion.cmake DESTINATION lib/cmake/temper)

if(WIN32)
  return()
endif()

list(GET libraries 0 fullest)
get_target_property(stem ${fullest} OUTPUT_NAME)
file(CONFIGURE OUTPUT temper.pc @ONLY CONTENT [[
prefix=${pcfiledir}/../..

Name: Temper
Description: @PROJECT_DESCRIPTION@
Version: @PROJECT_VERSION@
Cflags: -I${prefix}/include
Libs: -L${prefix}/lib -Wl,-rpath,${prefix}/lib -l@stem@
]])
install(FILES ${PROJECT_BINARY_DIR}/temper.pc DESTINATION lib/pkgconfig)

# The command writes the scripts, so they never fall behind it.
file(CONFIGURE OUTPUT completion/bash-completion/completions/temper @ONLY CONTENT [[
eval "$(temper completion bash)"
]])
file(CONFIGURE OUTPUT completion/zsh/site-functions/_temper @ONLY CONTENT [[
#compdef temper
eval "$(temper completion zsh)" && _temper
]])
file(CONFIGURE OUTPUT completion/fish/vendor_completions.d/temper.fish @ONLY CONTENT [[
temper completion fish | source
]])
install(DIRECTORY ${PROJECT_BINARY_DIR}/completion/ DESTINATION share)

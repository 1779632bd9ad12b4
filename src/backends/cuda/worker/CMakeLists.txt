# It has only what it needs of the back end, so that it starts quickly. It lies beside the libraries, which look for it.
add_executable(temper_nvrtc main.cpp ../driver/library.cpp ../driver/nvrtc_call.cpp ../driver/search_path.cpp)
target_include_directories(temper_nvrtc SYSTEM PRIVATE ${CUDA_INCLUDE_DIR})
target_compile_options(temper_nvrtc PRIVATE ${TEMPER_COLD_OPTIONS})
target_link_libraries(temper_nvrtc PRIVATE temper_support)
set(folder $<IF:$<BOOL:${WIN32}>,bin,lib>)
set_target_properties(temper_nvrtc PROPERTIES OUTPUT_NAME temper-nvrtc
                                              RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${folder})
temper_bundle(temper_nvrtc)
install(TARGETS temper_nvrtc RUNTIME DESTINATION ${folder})

temper_component(fake_gpu DEPENDS temper_cuda)
target_include_directories(temper_fake_gpu PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_compile_definitions(temper_fake_gpu PRIVATE TEMPER_HOST_COMPILER="${CMAKE_CXX_COMPILER}"
                                                   TEMPER_CUDA_SHIM="${CMAKE_CURRENT_SOURCE_DIR}/shim.cuh")

temper_test(cuda DEPENDS temper_fake_gpu temper_import temper_passes temper_testing temper_random_graph)
# Linking all of the API would make the GPU machine's archive hold oneDNN twice.
target_sources(cuda_test PRIVATE ${PROJECT_SOURCE_DIR}/src/api/state_memory.cpp)

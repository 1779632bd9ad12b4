add_subdirectory(cpu)
add_subdirectory(cuda)
temper_component(backends DEPENDS temper_cpu temper_cuda)

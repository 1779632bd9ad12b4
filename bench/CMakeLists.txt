foreach(program cuda_steps cuda_gemms)
  add_executable(${program} EXCLUDE_FROM_ALL ${program}.cpp)
  target_link_libraries(${program} PRIVATE temper_cuda temper_plan)
endforeach()

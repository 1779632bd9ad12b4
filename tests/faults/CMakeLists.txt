temper_test(faults DEPENDS temper_fake_gpu temper_testing)

# They have the names of NVIDIA's libraries, so Temper finds them loaded already. They call back into the program.
foreach(library IN ITEMS "cublasLt;13" "cudnn;9")
  list(POP_FRONT library name version)
  add_library(fake_${name} SHARED libraries/fake_${name}.cpp)
  set_target_properties(fake_${name} PROPERTIES OUTPUT_NAME ${name} SOVERSION ${version} CXX_VISIBILITY_PRESET default
                                                LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  target_include_directories(fake_${name} PRIVATE $<TARGET_PROPERTY:temper_fake_gpu,INTERFACE_INCLUDE_DIRECTORIES>)
  target_compile_options(fake_${name} PRIVATE ${TEMPER_COLD_OPTIONS})
  target_link_libraries(faults_test PRIVATE -Wl,--push-state,--no-as-needed fake_${name} -Wl,--pop-state)
endforeach()

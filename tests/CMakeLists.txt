find_package(GTest CONFIG REQUIRED)

# All that ctest runs.
add_custom_target(test_programs)

# Each folder with a CMakeLists.txt is a test program, or a library that several share.
file(GLOB lists CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(list IN LISTS lists)
  get_filename_component(folder ${list} DIRECTORY)
  add_subdirectory(${folder})
endforeach()

# How the folders of src/ and tests/ become targets.

# temper_component(NAME [RECURSE] [DEPENDS target...])
# The static library temper_NAME, from the sources in the current folder.
function(temper_component name)
  cmake_parse_arguments(ARG "RECURSE" "" "DEPENDS" ${ARGN})
  if(ARG_RECURSE)
    file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  else()
    file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  endif()
  add_library(temper_${name} STATIC ${sources})
  target_include_directories(temper_${name} PUBLIC ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(temper_${name} PUBLIC ${ARG_DEPENDS})
endfunction()

# temper_hot_sources(file...)
# Fully optimises sources of the current folder in which runs or large builds spend their time.
function(temper_hot_sources)
  if(TEMPER_HOT_OPTIONS)
    set_property(SOURCE ${ARGN} APPEND PROPERTY COMPILE_OPTIONS ${TEMPER_HOT_OPTIONS})
  endif()
endfunction()

# temper_separate_sources(file...)
# Compiles each of these sources of the current folder by itself.
function(temper_separate_sources)
  set_property(SOURCE ${ARGN} PROPERTY SKIP_UNITY_BUILD_INCLUSION ON)
endfunction()

# temper_test(NAME [DEPENDS target...])
# The GoogleTest program NAME_test, from the sources in the current folder.
function(temper_test name)
  cmake_parse_arguments(ARG "" "" "DEPENDS" ${ARGN})
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  add_executable(${name}_test ${sources})
  target_compile_options(${name}_test PRIVATE ${TEMPER_COLD_OPTIONS})
  add_dependencies(test_programs ${name}_test)
  target_include_directories(${name}_test PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(${name}_test PRIVATE ${ARG_DEPENDS} GTest::gmock GTest::gtest_main)
  add_test(NAME ${name} COMMAND ${name}_test WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
endfunction()

# docs/reference/operators.md is this program's output.
add_executable(print_operators print_operators.cpp)
target_link_libraries(print_operators PRIVATE temper_import)
add_dependencies(test_programs print_operators)
add_test(NAME operator_page_is_current WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
         COMMAND sh -c "'$<TARGET_FILE:print_operators>' | diff docs/reference/operators.md -")

# The two test programs that scripts/gpu-check asks for by name. They need none of the test tools.
add_subdirectory(tests/backend/suite EXCLUDE_FROM_ALL)

add_executable(backend_cycles EXCLUDE_FROM_ALL tests/backend/tool_cycles.c)
target_include_directories(backend_cycles PRIVATE src tests)
target_link_libraries(backend_cycles PRIVATE tare_static)
set_target_properties(backend_cycles PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

# The one suite for every back end. test_suite.py and scripts/gpu-check run it.
file(GLOB sources CONFIGURE_DEPENDS *.c)
add_executable(backend_suite ${sources})
target_include_directories(backend_suite PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(backend_suite PRIVATE tare_static m)
set_target_properties(backend_suite PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

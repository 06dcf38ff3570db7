# Unlike the other test programs, this one is built from sources of the command line.
set(apps ${PROJECT_SOURCE_DIR}/apps)
file(GLOB hub_sources CONFIGURE_DEPENDS ${apps}/hub/*.c)
add_executable(apps_hub_sweep sweep.c ${hub_sources} ${apps}/common/output.c
    ${apps}/common/os_posix.c)
target_include_directories(apps_hub_sweep PRIVATE ${apps})
target_link_libraries(apps_hub_sweep PRIVATE test_support)
# clang-tidy 14 misreads every va_list in a file that is listed twice.
set_target_properties(apps_hub_sweep PROPERTIES EXPORT_COMPILE_COMMANDS OFF
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

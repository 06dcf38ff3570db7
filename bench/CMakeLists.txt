add_executable(bench_kernels kernels.c)
target_include_directories(bench_kernels PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(bench_kernels PRIVATE tare_static)

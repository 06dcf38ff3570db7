# The stand-in loader. It stays loaded when tare closes it, so that its counts last.
file(GLOB sources CONFIGURE_DEPENDS standin/*.c)
add_library(standin MODULE ${sources})
target_include_directories(standin SYSTEM PRIVATE ${TARE_VULKAN_INCLUDE})
target_link_libraries(standin PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(standin PRIVATE $<$<PLATFORM_ID:Linux>:LINKER:-Bsymbolic,-z,nodelete>)
set_target_properties(standin PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

# The registry's tests once more. The shared library comes first, so all of tare.h is found in it.
add_executable(backend_vulkan_registry_shared tool_registry.c)
target_link_libraries(backend_vulkan_registry_shared PRIVATE tare_shared test_support)
set_target_properties(backend_vulkan_registry_shared PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

foreach(name faults placement registry registry_shared running)
    target_compile_definitions(backend_vulkan_${name} PRIVATE STANDIN="$<TARGET_FILE:standin>")
    add_dependencies(backend_vulkan_${name} standin)
endforeach()

# The stand-in loader. It stays loaded when tare closes it, so that its counts last.
file(GLOB sources CONFIGURE_DEPENDS standin/*.c)
add_library(standin MODULE ${sources})
target_include_directories(standin SYSTEM PRIVATE ${TARE_VULKAN_INCLUDE})
target_link_libraries(standin PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(standin PRIVATE $<$<PLATFORM_ID:Linux>:LINKER:-Bsymbolic,-z,nodelete>)
set_target_properties(standin PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

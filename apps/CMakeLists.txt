# The command line, and the example.
pkg_check_modules(TARE_EDIT REQUIRED IMPORTED_TARGET libedit)
pkg_check_modules(TARE_CODECS REQUIRED IMPORTED_TARGET GLOBAL libjpeg libpng libwebpdemux libwebp)

file(GLOB app_sources CONFIGURE_DEPENDS */*.c)
if(WIN32)
    list(FILTER app_sources EXCLUDE REGEX "_(posix|linux)\\.c$")
else()
    list(FILTER app_sources EXCLUDE REGEX "_windows\\.c$")
endif()

add_executable(tare ${app_sources})
target_include_directories(tare PRIVATE . ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(tare PRIVATE
    tare_static PkgConfig::TARE_EDIT PkgConfig::TARE_CODECS ${CMAKE_DL_LIBS})

add_executable(example_chat ${PROJECT_SOURCE_DIR}/examples/chat.c)
target_link_libraries(example_chat PRIVATE tare_static)
set_target_properties(example_chat PROPERTIES
    OUTPUT_NAME chat RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/examples)

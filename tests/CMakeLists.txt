# Each tests/FOLDER/test_NAME.c is a cmocka program, named FOLDER_NAME. Each tool_NAME.c is a
# program that the Python tests drive.
pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)
set(TARE_TEST_MODELS ${PROJECT_SOURCE_DIR}/build/models CACHE PATH "Where the tiny models are")

file(GLOB support_sources CONFIGURE_DEPENDS support/*.c)
add_library(test_support STATIC ${support_sources})
target_include_directories(test_support PUBLIC . ${PROJECT_SOURCE_DIR}/src)
target_compile_definitions(test_support PUBLIC TEST_MODELS="${TARE_TEST_MODELS}")
target_link_libraries(test_support PUBLIC tare_static PkgConfig::CMOCKA ${CMAKE_DL_LIBS})

file(GLOB_RECURSE programs CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} test_*.c tool_*.c)
foreach(source ${programs})
    string(REGEX REPLACE "/(test_|tool_)?" "_" name ${source})
    string(REGEX REPLACE "\\.c$" "" name ${name})
    add_executable(${name} ${source})
    target_link_libraries(${name} PRIVATE test_support)
    set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
    if(source MATCHES "/test_")
        add_test(NAME ${name} COMMAND ${name})
    endif()
endforeach()

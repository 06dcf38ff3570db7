# libtare, static and shared, from one set of objects.
if(WIN32)
    find_text_libraries()
    set(system_libraries "")
else()
    find_package(Threads REQUIRED)
    set(system_libraries Threads::Threads ${CMAKE_DL_LIBS} m)
    find_package(PkgConfig)
endif()
if(PKG_CONFIG_FOUND AND NOT WIN32)
    pkg_check_modules(TARE_TEXT IMPORTED_TARGET libpcre2-8 libutf8proc)
endif()
if(NOT TARGET PkgConfig::TARE_TEXT)
    message(FATAL_ERROR "Building tare takes pkg-config, PCRE2 and utf8proc. On Debian and Ubuntu:\n"
        "  apt-get install pkg-config libpcre2-dev libutf8proc-dev")
endif()

file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS src/*.c)
list(FILTER library_sources EXCLUDE REGEX "/src/backend/vulkan/[^/]*$")
keep_this_system(library_sources)

add_library(tare_objects OBJECT ${library_sources})
target_include_directories(tare_objects PRIVATE include src)
target_link_libraries(tare_objects PRIVATE PkgConfig::TARE_TEXT)
include(cmake/kernels.cmake)
set(left_out "")
include(cmake/vulkan.cmake)
include(cmake/cuda.cmake)
if(left_out)
    list(JOIN left_out ", " left_out_text)
    message(NOTICE "GPU back ends left out: ${left_out_text}")
endif()

# An installed libtare.a names its dependencies outright, so that its users need no pkg-config.
if(WIN32 OR TARE_INSTALL_DEPENDENCIES)
    find_library(TARE_PCRE2_LIBRARY libpcre2-8.a HINTS ${TARE_TEXT_LIBRARY_DIRS} REQUIRED)
    find_library(TARE_UTF8PROC_LIBRARY libutf8proc.a HINTS ${TARE_TEXT_LIBRARY_DIRS} REQUIRED)
    set(shipped_libraries ${TARE_PCRE2_LIBRARY} ${TARE_UTF8PROC_LIBRARY}) # Windows found its own
    list(TRANSFORM shipped_libraries REPLACE "^.*/" "" OUTPUT_VARIABLE shipped_names)
    list(TRANSFORM shipped_names PREPEND $<INSTALL_PREFIX>/lib/ OUTPUT_VARIABLE TARE_TEXT_LDFLAGS)
endif()
list(TRANSFORM TARE_TEXT_LDFLAGS REPLACE ".+" "$<INSTALL_INTERFACE:\\0>"
    OUTPUT_VARIABLE installed_text_flags)

add_library(tare_static STATIC $<TARGET_OBJECTS:tare_objects>)
add_library(tare_shared SHARED $<TARGET_OBJECTS:tare_objects>)
foreach(library tare_static tare_shared)
    set_target_properties(${library} PROPERTIES OUTPUT_NAME tare)
    target_include_directories(${library} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
    target_link_libraries(${library} PRIVATE $<BUILD_INTERFACE:PkgConfig::TARE_TEXT>
        ${installed_text_flags} ${system_libraries})
endforeach()
set_target_properties(tare_shared PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0
    EXPORT_NAME tare)
if(WIN32)
    export_declared(tare_shared TARE_API ${PROJECT_SOURCE_DIR}/include/tare.h)
endif()
if(MSVC) # tare.lib goes with the DLL
    set_target_properties(tare_static PROPERTIES OUTPUT_NAME tare_static)
endif()

# It goes wherever the library does, so it needs nothing that the programs need.
add_executable(tare-worker apps/worker/main.c)
target_link_libraries(tare-worker PRIVATE tare_static)
prepare_program(tare-worker)

# The names that find_package gives, for a project that uses add_subdirectory instead.
add_library(tare::tare ALIAS tare_shared)
add_library(tare::tare_static ALIAS tare_static)

if(SKBUILD AND PROJECT_IS_TOP_LEVEL)
    include(cmake/wheel.cmake)
endif()

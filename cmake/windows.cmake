# What building for Windows takes, with MSVC or mingw-w64.

# There is seldom a pkg-config, so each library is found by its files, where vcpkg's toolchain file
# or CMAKE_PREFIX_PATH points. Further arguments are the names that it goes by.
function(link_found target package header)
    string(MAKE_C_IDENTIFIER TARE_${package} variable)
    string(TOUPPER ${variable} variable)
    find_path(${variable}_INCLUDE ${header})
    find_library(${variable}_LIBRARY NAMES ${ARGN})
    if(NOT ${variable}_INCLUDE OR NOT ${variable}_LIBRARY)
        message(FATAL_ERROR "Building tare takes ${package}. docs/platforms.md says how to get it.")
    endif()
    target_include_directories(${target} INTERFACE ${${variable}_INCLUDE})
    target_link_libraries(${target} INTERFACE ${${variable}_LIBRARY})
endfunction()

# These make the targets that pkg-config makes elsewhere, under the same names.
function(find_text_libraries)
    add_library(PkgConfig::TARE_TEXT INTERFACE IMPORTED)
    link_found(PkgConfig::TARE_TEXT pcre2 pcre2.h pcre2-8 pcre2-8d pcre2-8-static pcre2-8-staticd)
    link_found(PkgConfig::TARE_TEXT utf8proc utf8proc.h utf8proc utf8proc_static)

    # Without dllimport, either kind links.
    target_compile_definitions(PkgConfig::TARE_TEXT INTERFACE PCRE2_STATIC UTF8PROC_STATIC)
endfunction()

function(find_program_libraries)
    find_package(JPEG REQUIRED)
    find_package(PNG REQUIRED)
    add_library(PkgConfig::TARE_CODECS INTERFACE IMPORTED GLOBAL)
    target_include_directories(PkgConfig::TARE_CODECS INTERFACE
        ${JPEG_INCLUDE_DIRS} ${PNG_INCLUDE_DIRS})
    target_link_libraries(PkgConfig::TARE_CODECS INTERFACE ${JPEG_LIBRARIES} ${PNG_LIBRARIES})
    link_found(PkgConfig::TARE_CODECS webpdemux webp/demux.h webpdemux libwebpdemux)
    link_found(PkgConfig::TARE_CODECS webp webp/decode.h webpdecoder libwebpdecoder webp libwebp)

    # Elsewhere these two are opened at run time.
    find_package(CURL REQUIRED)
    add_library(tare_network INTERFACE)
    link_found(tare_network libmicrohttpd microhttpd.h microhttpd libmicrohttpd libmicrohttpd_d)
    target_link_libraries(tare_network INTERFACE CURL::libcurl ws2_32 bcrypt)
endfunction()

# A DLL exports the functions that its headers declare after `mark`. dllexport would be in the
# static library's objects too, and so make every program that links them export them.
function(export_declared library mark)
    set(exports "EXPORTS\n")
    foreach(header ${ARGN})
        file(READ ${header} text)
        string(REGEX MATCHALL "\n${mark} [^(]+\\(" declarations "${text}")
        foreach(declaration ${declarations})
            string(REGEX MATCH "([A-Za-z0-9_]+)\\($" name "${declaration}")
            string(APPEND exports "    ${CMAKE_MATCH_1}\n")
        endforeach()
    endforeach()
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${ARGN})
    file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/${library}.def CONTENT "${exports}")
    target_sources(${library} PRIVATE ${PROJECT_BINARY_DIR}/${library}.def)

    # tare.exe has tare.pdb.
    get_target_property(name ${library} OUTPUT_NAME)
    set_target_properties(${library} PROPERTIES PREFIX "" PDB_NAME ${name}-dll)
endfunction()

# Gives a program its arguments, environment and paths in UTF-8, and the stack that it has elsewhere.
# On other systems it does nothing.
function(prepare_program program)
    set(manifest ${PROJECT_SOURCE_DIR}/cmake/utf8.manifest)
    if(MSVC)
        target_sources(${program} PRIVATE ${manifest})
        target_link_options(${program} PRIVATE /STACK:8388608)
    elseif(WIN32)
        if(NOT TARGET tare_manifest)
            file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/manifest.rc CONTENT "1 24 \"${manifest}\"\n")
            add_library(tare_manifest OBJECT ${PROJECT_BINARY_DIR}/manifest.rc)
        endif()
        target_link_libraries(${program} PRIVATE tare_manifest)
        target_link_options(${program} PRIVATE LINKER:--stack,8388608)
    endif()
endfunction()

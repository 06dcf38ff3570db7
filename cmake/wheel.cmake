# What the Python package holds beside its code: lib/libtare.so and bin/tare-worker.
option(TARE_PORTABLE_WHEEL "Insist on every GPU kernel, and link PCRE2 and utf8proc in" OFF)

if(TARE_HAS_VULKAN AND lacks_matrices)
    list(APPEND left_out "Vulkan's cooperative matrices (needs a newer glslc)")
endif()

# Links a library's archive, and puts its licence in the wheel. Further arguments name its packages.
function(bundle name)
    string(TOUPPER "TARE_${name}" prefix)
    string(MAKE_C_IDENTIFIER ${prefix} prefix)
    find_library(${prefix}_ARCHIVE lib${name}.a HINTS ${TARE_TEXT_LIBRARY_DIRS} REQUIRED)
    find_file(${prefix}_LICENCE NAMES copyright LICENCE LICENCE.md LICENSE.md
        PATHS /usr/share/doc /usr/share/licenses PATH_SUFFIXES ${ARGN} NO_DEFAULT_PATH REQUIRED)
    target_link_libraries(wheel_library PRIVATE ${${prefix}_ARCHIVE})
    file(REAL_PATH ${${prefix}_LICENCE} licence)
    install(FILES ${licence} RENAME ${name}.txt DESTINATION ${SKBUILD_METADATA_DIR}/licenses
        COMPONENT wheel)
endfunction()

# Unlike tare_shared it has no version in its name, since a wheel cannot hold a link.
add_library(wheel_library SHARED $<TARGET_OBJECTS:tare_objects>)
set_target_properties(wheel_library PROPERTIES OUTPUT_NAME tare
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/wheel/lib)
target_include_directories(wheel_library INTERFACE include)

if(TARE_PORTABLE_WHEEL)
    foreach(backend VULKAN CUDA HIP)
        if(NOT TARE_${backend})
            list(APPEND left_out "${backend} (TARE_${backend} is off)")
        endif()
    endforeach()
    foreach(shortcut TARE_ONE_GPU_ARCH TARE_EMPTY_IMAGES CMAKE_CROSSCOMPILING)
        if(${shortcut})
            list(APPEND left_out "those that ${shortcut} leaves out")
        endif()
    endforeach()
    if(TARE_HAS_CUDA)
        foreach(arch ${TARE_CUDA_ARCHS})
            if(NOT cuda_targets MATCHES "sm_${arch} ")
                list(APPEND left_out "CUDA for sm_${arch} (needs a newer nvcc)")
            endif()
        endforeach()
    endif()
    if(left_out)
        list(JOIN left_out "\n  " lines)
        message(FATAL_ERROR "A wheel for others must hold every GPU kernel. It would lack:\n  ${lines}")
    endif()
    bundle(pcre2-8 libpcre2-dev pcre2-syntax pcre2)
    bundle(utf8proc libutf8proc-dev utf8proc)
    # Hidden, so that they cannot mix with other copies in the process.
    target_link_options(wheel_library PRIVATE LINKER:--exclude-libs,ALL LINKER:--no-undefined)
else()
    target_link_libraries(wheel_library PRIVATE PkgConfig::TARE_TEXT)
    set_target_properties(wheel_library PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
endif()
target_link_libraries(wheel_library PRIVATE Threads::Threads ${CMAKE_DL_LIBS} m)

# It shares the library, so that the wheel holds the kernels once. The older kind of search path
# comes before LD_LIBRARY_PATH, where another libtare.so may be.
add_executable(wheel_worker apps/worker/main.c)
target_link_libraries(wheel_worker PRIVATE wheel_library)
target_link_options(wheel_worker PRIVATE LINKER:--disable-new-dtags)
set_target_properties(wheel_worker PROPERTIES OUTPUT_NAME tare-worker INSTALL_RPATH $ORIGIN/../lib
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/wheel/bin)

install(TARGETS wheel_library DESTINATION tare/lib COMPONENT wheel)
install(TARGETS wheel_worker DESTINATION tare/bin COMPONENT wheel)

# pip hides what a build prints, so the package tells its user from this file.
list(TRANSFORM left_out APPEND "\n")
file(WRITE ${PROJECT_BINARY_DIR}/wheel/left-out.txt ${left_out} "")
install(FILES ${PROJECT_BINARY_DIR}/wheel/left-out.txt DESTINATION tare/lib COMPONENT wheel)

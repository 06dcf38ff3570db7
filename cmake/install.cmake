# What `make install` lays down. Nothing in it names the prefix, so the tree can be moved.
include(CMakePackageConfigHelpers)
set(CMAKE_INSTALL_LIBDIR lib CACHE STRING "Where libraries go, under the prefix")
include(GNUInstallDirs)

install(FILES include/tare.h TYPE INCLUDE)
install(FILES LICENSE NOTICE TYPE DOC)
install(TARGETS tare_shared tare_static EXPORT tare
    INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(TARGETS tare-worker)
if(TARGET tare)
    install(TARGETS tare)
endif()

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/tare)
install(EXPORT tare NAMESPACE tare:: FILE tare-targets.cmake DESTINATION ${package_folder})
write_basic_package_version_file(tare-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES cmake/install/tare-config.cmake ${PROJECT_BINARY_DIR}/tare-config-version.cmake
    DESTINATION ${package_folder})

file(RELATIVE_PATH pc_to_include ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig
    ${CMAKE_INSTALL_FULL_INCLUDEDIR})
if(shipped_libraries)
    install(FILES ${shipped_libraries} DESTINATION lib)
    list(TRANSFORM shipped_names PREPEND "\${libdir}/" OUTPUT_VARIABLE TARE_TEXT_STATIC_LDFLAGS)
endif()
list(JOIN TARE_TEXT_STATIC_LDFLAGS " " pc_private_libraries)
if(NOT WIN32)
    string(APPEND pc_private_libraries " -lm -pthread")
    # Before glibc 2.34, dlopen was in a library of its own.
    foreach(library ${CMAKE_DL_LIBS})
        string(APPEND pc_private_libraries " -l${library}")
    endforeach()
endif()
configure_file(cmake/install/tare.pc.in tare.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/tare.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

# Its headers have a folder to themselves, so that they never hide those of a real llama.cpp.
if(TARE_BUILD_LLAMA)
    install(DIRECTORY compat/llama/include/ DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/tare-llama)
    install(TARGETS tare_llama_shared tare_llama_static EXPORT tare
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/tare-llama)
    configure_file(cmake/install/tare-llama.pc.in tare-llama.pc @ONLY)
    install(FILES ${PROJECT_BINARY_DIR}/tare-llama.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endif()

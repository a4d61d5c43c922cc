# What `make install` and the packages hold. Nothing here depends on the prefix until `cmake --install`
# is given one, so one build serves them all. The web pages and the hardware table are inside the program.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)
set(libdir ${CMAKE_INSTALL_LIBDIR})
set(docdir share/doc/cairn)

# openEuler and Fedora keep Open MPI's libraries where the loader does not look.
set_target_properties(cairn libcairn_shared PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)

install(TARGETS cairn DESTINATION bin COMPONENT program)
install(PROGRAMS deploy/bin/cairn-mpirun DESTINATION bin COMPONENT program)

install(FILES README.md LICENSE DESTINATION ${docdir} COMPONENT manual)
install(DIRECTORY docs deploy examples DESTINATION ${docdir} COMPONENT manual)

install(TARGETS libcairn_shared EXPORT cairn DESTINATION ${libdir} COMPONENT library INCLUDES DESTINATION include)
install(FILES include/cairn.h DESTINATION include COMPONENT library)
install(EXPORT cairn NAMESPACE cairn:: FILE cairn-config.cmake DESTINATION ${libdir}/cmake/cairn COMPONENT library)
write_basic_package_version_file(cairn-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/cairn-config-version.cmake DESTINATION ${libdir}/cmake/cairn COMPONENT library)

install(FILES packaging/sysusers.conf DESTINATION lib/sysusers.d RENAME cairn.conf COMPONENT services)

install(CODE "
    set(source [[${PROJECT_SOURCE_DIR}]])
    set(libdir [[${libdir}]])
    set(version ${PROJECT_VERSION})
    include([[${PROJECT_SOURCE_DIR}/cmake/install_with_prefix.cmake]])" COMPONENT prefixed)

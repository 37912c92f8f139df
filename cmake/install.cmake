# What `cmake --install` copies, and the Debian packages that `cpack` makes of it.
if(CMAKE_SCRIPT_MODE_FILE)
  execute_process(COMMAND ${PROGRAM} --manual OUTPUT_VARIABLE COMMANDS_AND_OPTIONS
                  OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  configure_file(${CMAKE_CURRENT_LIST_DIR}/../packaging/moestream.1.in moestream.1 @ONLY)
  return()
endif()

include(CMakePackageConfigHelpers)
install(TARGETS moestream)
install(TARGETS moestream_shared EXPORT moestream INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/ TYPE INCLUDE)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/moestream)
install(EXPORT moestream NAMESPACE moestream:: FILE moestreamConfig.cmake
        DESTINATION ${package_folder})
write_basic_package_version_file(generated/moestreamConfigVersion.cmake
                                 COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/generated/moestreamConfigVersion.cmake
        DESTINATION ${package_folder})

# Relative, so that it is right under whichever prefix it is installed.
file(RELATIVE_PATH include_from_pkgconfig
  ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(packaging/moestream.pc.in generated/moestream.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/generated/moestream.pc
        DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

# The program writes its own man page, so a build for another machine has none.
if(NOT CMAKE_CROSSCOMPILING)
  add_custom_command(OUTPUT moestream.1 DEPENDS moestream packaging/moestream.1.in
    COMMAND ${CMAKE_COMMAND} -DPROGRAM=$<TARGET_FILE:moestream> -DVERSION=${PROJECT_VERSION}
            -P ${CMAKE_CURRENT_LIST_FILE} VERBATIM)
  add_custom_target(man_page ALL DEPENDS moestream.1)
  install(FILES ${PROJECT_BINARY_DIR}/moestream.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
endif()

set(share ${CMAKE_INSTALL_DATADIR})
install(FILES packaging/completion/moestream.bash RENAME moestream
        DESTINATION ${share}/bash-completion/completions)
install(FILES packaging/completion/_moestream DESTINATION ${share}/zsh/site-functions)
install(FILES packaging/completion/moestream.fish DESTINATION ${share}/fish/vendor_completions.d)
install(DIRECTORY models/demo DESTINATION ${share}/moestream)
if(CMAKE_SYSTEM_NAME STREQUAL Linux)
  install(FILES packaging/moestream.service DESTINATION lib/systemd/system)
endif()
install(FILES packaging/moestream.conf DESTINATION ${share}/moestream)
install(FILES README.md LICENSE TYPE DOC)
install(DIRECTORY docs examples TYPE DOC)

# MPI is a package of its own, so that nobody installs Open MPI who does not use it.
set(CPACK_GENERATOR DEB)
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_PACKAGE_CONTACT "The moestream authors" CACHE STRING "Maintainer of the packages")
set(CPACK_STRIP_FILES ON)
set(CPACK_PRE_BUILD_SCRIPTS ${PROJECT_SOURCE_DIR}/packaging/debian.cmake)
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS
  OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_MAIN_PACKAGE_NAME moestream)
set(CPACK_DEBIAN_MAIN_DESCRIPTION "The program, with its HTTP server, and the C library.")
set(CPACK_DEBIAN_MAIN_PACKAGE_RECOMMENDS "ca-certificates, libvulkan1")
set(CPACK_DEBIAN_MAIN_PACKAGE_SUGGESTS moestream-mpi)
set(CPACK_DEBIAN_MAIN_PACKAGE_CONTROL_EXTRA
  ${PROJECT_SOURCE_DIR}/packaging/conffiles ${PROJECT_SOURCE_DIR}/packaging/prerm)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
set(CPACK_DEBIAN_MPI_DESCRIPTION "The module that spreads one model over several machines.")
set(CPACK_DEBIAN_MPI_PACKAGE_DEPENDS "moestream (= ${PROJECT_VERSION}), openmpi-bin")
include(CPack)

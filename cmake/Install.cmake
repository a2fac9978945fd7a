include(CMakePackageConfigHelpers)
set(_package ${CMAKE_INSTALL_LIBDIR}/cmake/headrace)

install(TARGETS headrace headrace_c EXPORT headrace-targets)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/headrace TYPE INCLUDE)
install(FILES ${PROJECT_SOURCE_DIR}/LICENSE TYPE DOC)
install(EXPORT headrace-targets NAMESPACE headrace:: DESTINATION ${_package})
write_basic_package_version_file(${PROJECT_BINARY_DIR}/headrace-config-version.cmake
  COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_SOURCE_DIR}/cmake/headrace-config.cmake
  ${PROJECT_BINARY_DIR}/headrace-config-version.cmake DESTINATION ${_package})

# The file's paths are relative to itself, so the installed tree may be moved.
file(RELATIVE_PATH _pc_to_include ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
if(WIN32)
  set(_pc_libs -l:headrace.lib)
elseif(BUILD_SHARED_LIBS)
  set(_pc_libs -lheadrace)
else()
  set(_pc_libs "-lheadrace -lstdc++ -lm -ldl -pthread -Wl,-z,nodelete")
endif()
configure_file(${PROJECT_SOURCE_DIR}/cmake/headrace.pc.in ${PROJECT_BINARY_DIR}/headrace.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/headrace.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

if(TARGET headrace_cli)
  get_property(_modules GLOBAL PROPERTY headrace_modules)
  install(TARGETS headrace_cli)
  install(TARGETS ${_modules} DESTINATION ${CMAKE_INSTALL_LIBDIR}/headrace)
endif()

if(WIN32)
  install(FILES ${PROJECT_BINARY_DIR}/headrace.def TYPE LIB)
  # The manual keeps the layout of the source tree, so that its links work.
  install(FILES README.md CHANGELOG.md LICENSE DESTINATION .)
  install(DIRECTORY docs examples DESTINATION . PATTERN figures EXCLUDE PATTERN __pycache__ EXCLUDE)
  # The binaries contain these libraries, whose licences ask for a notice.
  foreach(package libcli11-dev libfmt-dev libz-mingw-w64-dev mingw-w64-common nlohmann-json3-dev)
    install(FILES /usr/share/doc/${package}/copyright TYPE DOC RENAME ${package}.txt OPTIONAL)
  endforeach()
  set(CPACK_GENERATOR ZIP)
  set(CPACK_SYSTEM_NAME windows)
  set(CPACK_STRIP_FILES ON)
  include(CPack)
endif()

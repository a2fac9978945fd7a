include(CMakePackageConfigHelpers)
set(_package ${CMAKE_INSTALL_LIBDIR}/cmake/headrace)

install(TARGETS headrace EXPORT headrace-targets)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/headrace TYPE INCLUDE)
install(FILES ${PROJECT_SOURCE_DIR}/LICENSE TYPE DOC)
install(EXPORT headrace-targets NAMESPACE headrace:: DESTINATION ${_package})
write_basic_package_version_file(${PROJECT_BINARY_DIR}/headrace-config-version.cmake
  COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_SOURCE_DIR}/cmake/headrace-config.cmake
  ${PROJECT_BINARY_DIR}/headrace-config-version.cmake DESTINATION ${_package})

if(TARGET headrace_cli)
  get_property(_modules GLOBAL PROPERTY headrace_modules)
  install(TARGETS headrace_cli)
  install(TARGETS ${_modules} DESTINATION ${CMAKE_INSTALL_LIBDIR}/headrace)
endif()

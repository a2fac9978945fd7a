target_sources(headrace_objects PRIVATE os/windows/fma.cpp)
# <windows.h> defines macros such as `far` and `small`, which must not reach other files.
set_source_files_properties(${_os_sources} os/windows/fma.cpp base/trace.cpp PROPERTIES
  SKIP_UNITY_BUILD_INCLUSION ON)
target_link_libraries(headrace_objects PUBLIC cfgmgr32 ntdll)
target_link_libraries(headrace PRIVATE cfgmgr32 ntdll)

# The DLL contains its own C++ runtime, so it exports only the C interface. Exceptions and stop tokens
# that passed between two runtimes would miscount and hang. C++ programs link the static library.
set(_header ${PROJECT_SOURCE_DIR}/include/headrace/headrace.h)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${_header})
file(READ ${_header} _declarations)
string(REGEX MATCHALL "HEADRACE_API[^(;]+" _exports "${_declarations}")
list(TRANSFORM _exports REPLACE ".*[ *\n]" "")
list(JOIN _exports "\n" _exports)
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/headrace.def CONTENT "LIBRARY headrace.dll\nEXPORTS\n${_exports}\n")

configure_file(os/windows/version.rc.in version.rc @ONLY)

add_library(headrace_c SHARED $<TARGET_OBJECTS:headrace_objects> ${PROJECT_BINARY_DIR}/headrace.def
  ${CMAKE_CURRENT_BINARY_DIR}/version.rc)
target_link_libraries(headrace_c PRIVATE Threads::Threads cfgmgr32 ntdll)
set_target_properties(headrace_c PROPERTIES OUTPUT_NAME headrace PREFIX "" IMPORT_PREFIX "" IMPORT_SUFFIX .lib)

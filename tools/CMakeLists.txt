include(${PROJECT_SOURCE_DIR}/cmake/ToolLibraries.cmake)
find_package(Threads REQUIRED)

# GCC 12 wrongly warns of overlapping memory wherever a literal and a string are concatenated.
add_compile_options($<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-restrict>)

foreach(part page.html page.js timeline.js)
  file(READ profile/page/${part} ${part})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS profile/page/${part})
endforeach()
configure_file(profile/page/page_parts.hpp.in page_parts.hpp @ONLY)

# tool_basics and tool_reports need no GPU, and so are also tested under the sanitizers.
add_library(tool_basics STATIC EXCLUDE_FROM_ALL
  common/files.cpp
  common/rank.cpp
  common/text.cpp
  common/${HEADRACE_OS}/system.cpp
  profile/trace.cpp)
target_include_directories(tool_basics PUBLIC .)
# This silences GCC's note that version 4.6 changed how over-aligned types such as `event` are passed.
target_compile_options(tool_basics PUBLIC -Wno-psabi)
target_link_libraries(tool_basics PUBLIC tool_libraries Threads::Threads ${CMAKE_DL_LIBS})

add_library(tool_reports STATIC EXCLUDE_FROM_ALL
  doctor/host.cpp
  doctor/nvml.cpp
  doctor/output_json.cpp
  doctor/output_text.cpp
  doctor/rules.cpp
  doctor/${HEADRACE_OS}/host.cpp
  doctor/${HEADRACE_OS}/topology.cpp
  profile/analysis/accounting.cpp
  profile/analysis/activity.cpp
  profile/analysis/analysis.cpp
  profile/analysis/call_rules.cpp
  profile/analysis/causes.cpp
  profile/analysis/copy_rules.cpp
  profile/analysis/link_rules.cpp
  profile/analysis/overlap_rule.cpp
  profile/page/page.cpp
  profile/report.cpp
  profile/summary.cpp
  profile/trace_input.cpp
  profile/trace_reader.cpp
  profile/trace_writer.cpp)
target_include_directories(tool_reports PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(tool_reports PUBLIC tool_basics)
# Their speed matters little, so each is one unity file at -O1, which shortens the build.
set_target_properties(tool_basics tool_reports PROPERTIES UNITY_BUILD_BATCH_SIZE 0)
set_property(TARGET tool_basics tool_reports APPEND PROPERTY COMPILE_OPTIONS $<$<CONFIG:Release>:-O1>)
if(HEADRACE_SANITIZE)
  include(linux.cmake)
  return()
endif()

add_library(tool_cuda STATIC common/gpu.cpp)
target_include_directories(tool_cuda PUBLIC .)
target_link_libraries(tool_cuda PRIVATE tool_basics)

add_executable(headrace_cli
  cli/main.cpp
  doctor/disk.cpp
  doctor/doctor.cpp
  doctor/probes.cpp
  doctor/traffic.cpp
  bench/bench.cpp
  bench/cases/array_jobs.cpp
  bench/cases/copy_cases.cpp
  bench/cases/file_cases.cpp
  bench/cases/park_cases.cpp
  bench/cases/shape_cases.cpp
  bench/harness/arrays.cpp
  bench/harness/batches.cpp
  bench/harness/beside_compute.cpp
  bench/harness/contenders.cpp
  bench/harness/double_buffers.cpp
  bench/harness/environment.cpp
  bench/harness/files.cpp
  bench/harness/kernels.cpp
  bench/harness/measure.cpp
  bench/harness/report.cpp)
target_compile_definitions(headrace_cli PRIVATE HEADRACE_VERSION="${PROJECT_VERSION}")
target_link_libraries(headrace_cli PRIVATE headrace::headrace tool_reports tool_cuda)
set_target_properties(headrace_cli PROPERTIES OUTPUT_NAME headrace
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

include(${HEADRACE_OS}.cmake)

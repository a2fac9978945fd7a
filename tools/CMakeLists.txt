include(${PROJECT_SOURCE_DIR}/cmake/ToolLibraries.cmake)
find_package(Threads REQUIRED)

add_executable(headrace_cli
  cli/main.cpp
  bench/array_jobs.cpp
  bench/arrays.cpp
  bench/batches.cpp
  bench/bench.cpp
  bench/beside_compute.cpp
  bench/contenders.cpp
  bench/copy_cases.cpp
  bench/file_cases.cpp
  bench/files.cpp
  bench/flow_kernels.cu
  bench/kernels.cu
  bench/measure.cpp
  bench/pipeline_cases.cpp
  bench/queue_cases.cpp
  bench/regroup_cases.cpp
  bench/report.cpp
  bench/rig.cpp
  bench/shape_cases.cpp
  bench/small_jobs.cpp
  bench/thread_cases.cpp)
target_include_directories(headrace_cli PRIVATE .)
target_compile_definitions(headrace_cli PRIVATE HEADRACE_VERSION="${PROJECT_VERSION}")
target_link_libraries(headrace_cli PRIVATE headrace::headrace CUDA::cudart_static Threads::Threads
  tool_libraries)
set_target_properties(headrace_cli PROPERTIES OUTPUT_NAME headrace)

find_package(Threads REQUIRED)

headrace_embed_kernels(kernels/kernels.cu kernel_image.cpp)

# The tests link these objects directly, to reach what the library hides.
add_library(headrace_objects OBJECT
  base/process.cpp
  base/strip.cpp
  base/trace.cpp
  base/units.cpp
  host/converter.cpp
  host/copy_loops.cpp
  host/cpu_budget.cpp
  host/doorbell.cpp
  host/mappings.cpp
  host/packer.cpp
  host/pages.cpp
  host/simd.cpp
  host/strips.cpp
  host/system_files.cpp
  host/threads.cpp
  host/topology.cpp
  host/work_board.cpp
  host/worker_pool.cpp
  device/cuda/cuda_driver.cpp
  device/cuda/entry_points.cpp
  device/driver.cpp
  device/emulated/address_space.cpp
  device/emulated/command_queue.cpp
  device/emulated/emulated_driver.cpp
  device/emulated/stream_table.cpp
  device/event.cpp
  device/host_calls.cpp
  device/memory.cpp
  device/stream.cpp
  kernels/kernel_set.cpp
  kernel_image.cpp
  plan/array_geometry.cpp
  plan/array_plan.cpp
  plan/batch_routes.cpp
  plan/batcher_plan.cpp
  plan/pipeline_plan.cpp
  plan/sorting.cpp
  plan/staging_plan.cpp
  transfer/array_payload.cpp
  transfer/array_request.cpp
  transfer/batch_request.cpp
  transfer/engine.cpp
  transfer/engine_core.cpp
  transfer/engine_shapes.cpp
  transfer/exit_listing.cpp
  transfer/flight.cpp
  transfer/host_job.cpp
  transfer/lane.cpp
  transfer/lane_pool.cpp
  transfer/memory_survey.cpp
  transfer/ordering.cpp
  transfer/pending_writes.cpp
  transfer/piece_queue.cpp
  transfer/request.cpp
  transfer/row_numbers.cpp
  transfer/run_payload.cpp
  transfer/settings.cpp
  transfer/staging.cpp
  transfer/view_checks.cpp
  flow/batch_pool.cpp
  flow/batcher.cpp
  flow/batcher_core.cpp
  flow/bundle.cpp
  flow/job.cpp
  flow/job_order.cpp
  flow/large_jobs.cpp
  flow/pipeline.cpp
  flow/pipeline_columns.cpp
  flow/pipeline_gear.cpp
  flow/pipeline_gpu.cpp
  flow/pipeline_host.cpp
  flow/pipeline_log.cpp
  flow/pipeline_report.cpp
  flow/pipeline_run.cpp
  flow/pipeline_source.cpp
  flow/queue.cpp
  flow/queue_core.cpp
  flow/service.cpp)
target_include_directories(headrace_objects PUBLIC ${PROJECT_SOURCE_DIR}/include .)
target_include_directories(headrace_objects SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
# Conversions must give the same bits under any flags of a parent project, and be vectorized.
target_compile_options(headrace_objects PRIVATE -fno-fast-math -fno-math-errno -fno-trapping-math)
set_source_files_properties(host/converter.cpp host/packer.cpp PROPERTIES
  COMPILE_OPTIONS $<$<NOT:$<CONFIG:Debug>>:-O3>)
set_source_files_properties(kernel_image.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_link_libraries(headrace_objects PUBLIC Threads::Threads ${CMAKE_DL_LIBS})
set_target_properties(headrace_objects PROPERTIES
  POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)

add_library(headrace $<TARGET_OBJECTS:headrace_objects>)
add_library(headrace::headrace ALIAS headrace)
target_include_directories(headrace INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_compile_features(headrace INTERFACE cxx_std_20)
target_link_libraries(headrace PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(headrace PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
# Worker threads run this code until the process ends, so dlclose must not unmap it, nor a plugin
# that holds the static library.
target_link_options(headrace PRIVATE LINKER:-z,nodelete)
if(NOT BUILD_SHARED_LIBS)
  target_link_options(headrace INTERFACE LINKER:-z,nodelete)
endif()
set_target_properties(headrace PROPERTIES
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})

# A copy after a pause finds all of this code out of the caches, so the less of it the better.
if(BUILD_SHARED_LIBS AND NOT HEADRACE_SANITIZE)
  target_compile_options(headrace_objects PRIVATE -fno-semantic-interposition)
  if(NOT DEFINED CMAKE_INTERPROCEDURAL_OPTIMIZATION)
    include(CheckIPOSupported)
    check_ipo_supported(RESULT _whole_program LANGUAGES CXX)
    set_target_properties(headrace headrace_objects PROPERTIES
      INTERPROCEDURAL_OPTIMIZATION_RELEASE ${_whole_program})
  endif()
endif()

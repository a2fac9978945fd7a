find_package(Threads REQUIRED)

headrace_embed_kernels(kernels/kernels.cu kernel_image.cpp headrace::detail)

set(_os_sources affinity cpu_budget environment files futex mappings memory_limit nvidia pages process
  replacement threads topology)
list(TRANSFORM _os_sources REPLACE .+ os/${HEADRACE_OS}/\\0.cpp)

# The tests link these objects directly, to reach what the library hides.
add_library(headrace_objects OBJECT
  base/cursors.cpp
  base/trace.cpp
  base/units.cpp
  os/cpu_budget.cpp
  os/files.cpp
  os/process.cpp
  os/threads.cpp
  os/topology.cpp
  ${_os_sources}
  cpu/converter.cpp
  cpu/copy_loops.cpp
  cpu/packer.cpp
  cpu/scattered_copy.cpp
  cpu/simd.cpp
  threads/parallel_loops.cpp
  threads/worker_pool.cpp
  driver/cuda/cuda_driver.cpp
  driver/cuda/entry_points.cpp
  driver/driver.cpp
  driver/emulated/address_space.cpp
  driver/emulated/command_queue.cpp
  driver/emulated/emulated_driver.cpp
  driver/emulated/stream_table.cpp
  driver/event.cpp
  driver/host_calls.cpp
  driver/stream.cpp
  kernels/kernel_set.cpp
  kernel_image.cpp
  plan/array_geometry.cpp
  plan/array_plan.cpp
  plan/batch_routes.cpp
  plan/batcher_plan.cpp
  plan/checked_array.cpp
  plan/pipeline_plan.cpp
  plan/sorting.cpp
  plan/staging_plan.cpp
  memory/buffers.cpp
  memory/classify.cpp
  memory/page_pool.cpp
  memory/pinned_block.cpp
  memory/pinned_store.cpp
  memory/pointer_cache.cpp
  memory/prefaulter.cpp
  ring/handshake.cpp
  ring/host_job.cpp
  ring/lane.cpp
  ring/lane_pool.cpp
  ring/staging.cpp
  engine/engine.cpp
  engine/engine_core.cpp
  engine/exit_listing.cpp
  engine/heap_route.cpp
  engine/ordering.cpp
  engine/pending_writes.cpp
  engine/settings.cpp
  engine/submit.cpp
  engine/transfer_state.cpp
  copies/array/array_copy.cpp
  copies/array/array_device_side.cpp
  copies/array/array_host_side.cpp
  copies/array/array_parts.cpp
  copies/array/array_sides.cpp
  copies/array/checked_pair.cpp
  copies/array/frame_stack.cpp
  copies/array/list_copy.cpp
  copies/array/row_numbers.cpp
  copies/batch/batch.cpp
  copies/batch/batch_sides.cpp
  copies/batch/checked_batch.cpp
  copies/direct_part.cpp
  copies/dma_queue.cpp
  copies/file/file.cpp
  copies/file/file_copy.cpp
  copies/file/file_side.cpp
  copies/file/open_file.cpp
  copies/file/pinned_read.cpp
  copies/file/safetensors.cpp
  copies/file/safetensors_header.cpp
  copies/park/channel.cpp
  copies/park/channel_pool.cpp
  copies/park/parcel_plan.cpp
  copies/park/park.cpp
  copies/park/park_call.cpp
  copies/park/parked_data.cpp
  copies/park/parking_lot.cpp
  copies/piece_queue.cpp
  copies/plain.cpp
  flows/batcher/batch_pool.cpp
  flows/batcher/batcher.cpp
  flows/batcher/batcher_core.cpp
  flows/common/service.cpp
  flows/pipeline/pipeline.cpp
  flows/pipeline/pipeline_columns.cpp
  flows/pipeline/pipeline_devices.cpp
  flows/pipeline/pipeline_gpu.cpp
  flows/pipeline/pipeline_host.cpp
  flows/pipeline/pipeline_log.cpp
  flows/pipeline/pipeline_report.cpp
  flows/pipeline/pipeline_resources.cpp
  flows/pipeline/pipeline_run.cpp
  flows/pipeline/pipeline_source.cpp
  flows/queue/bundle.cpp
  flows/queue/job.cpp
  flows/queue/job_order.cpp
  flows/queue/large_jobs.cpp
  flows/queue/queue.cpp
  flows/queue/queue_core.cpp
  c_api/c_call.cpp
  c_api/c_copies.cpp
  c_api/c_files.cpp
  c_api/c_memory.cpp
  c_api/c_pipeline.cpp)
target_include_directories(headrace_objects PUBLIC ${PROJECT_SOURCE_DIR}/include .)
target_include_directories(headrace_objects SYSTEM PRIVATE
  ${CUDAToolkit_INCLUDE_DIRS} ${HEADRACE_JSON_INCLUDE})
# Conversions must give the same bits under any flags of a parent project, and be vectorized.
target_compile_options(headrace_objects PRIVATE -fno-fast-math -fno-math-errno -fno-trapping-math)
set_source_files_properties(cpu/converter.cpp cpu/packer.cpp PROPERTIES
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
set_target_properties(headrace PROPERTIES
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})

# This defines headrace_c: the library for users of headrace.h, whose targets are not raised to C++20.
include(${HEADRACE_OS}.cmake)
add_library(headrace::c ALIAS headrace_c)
set_target_properties(headrace_c PROPERTIES EXPORT_NAME c)
target_include_directories(headrace_c INTERFACE $<TARGET_PROPERTY:headrace,INTERFACE_INCLUDE_DIRECTORIES>)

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

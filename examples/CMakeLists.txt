foreach(example 01_round_trip 02_shapes 07_files)
  add_executable(${example} ${example}.cpp)
  target_link_libraries(${example} PRIVATE headrace::headrace)
endforeach()

# These launch kernels of their own, so they need a real GPU, where the sanitizers do not run.
if(NOT HEADRACE_SANITIZE)
  foreach(example 03_pipeline 04_stream_file 05_server 06_particles)
    add_executable(${example} ${example}.cu)
    target_link_libraries(${example} PRIVATE headrace::headrace)
  endforeach()
endif()

foreach(example 01_round_trip 02_shapes)
  add_executable(${example} ${example}.cpp)
  target_link_libraries(${example} PRIVATE headrace::headrace)
endforeach()

add_executable(01_round_trip 01_round_trip.cpp)
target_link_libraries(01_round_trip PRIVATE headrace::headrace)

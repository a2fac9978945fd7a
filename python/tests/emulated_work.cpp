/// What stands in for kernels in the Python tests, which load it with ctypes.
#include <chrono>
#include <cstddef>
#include <cstring>
#include <thread>

#include <headrace/stream.hpp>

extern "C" void queue_pause(CUstream_st* stream, double seconds) {
  headrace::stream_ref(stream).enqueue(
      [=] { std::this_thread::sleep_for(std::chrono::duration<double>(seconds)); });
}

extern "C" void queue_fill(CUstream_st* stream, void* data, int value, std::size_t bytes) {
  headrace::stream_ref(stream).enqueue([=] { std::memset(data, value, bytes); });
}

// Sends a std::vector to the GPU and fetches it back. Without a GPU, set HEADRACE_DEVICE=emulated.
#include <headrace/headrace.hpp>

#include <exception>
#include <iostream>
#include <numeric>
#include <vector>

namespace hr = headrace;

int main() try {
  std::vector<int> sent(16'000'000);  // Ordinary memory: nothing is pinned.
  std::iota(sent.begin(), sent.end(), 0);
  const std::size_t bytes = sent.size() * sizeof(int);

  const hr::stream stream;          // Any cudaStream_t will do,
  hr::device_buffer device(bytes);  // and any pointer from cudaMalloc.

  // When this returns, `sent` is ours again. Kernels launched on `stream` would see the data.
  hr::copy(device.data(), sent.data(), bytes, stream);

  // This returns at once. Leave `received` alone until the transfer is ready,
  std::vector<int> received(sent.size());
  const hr::transfer download = hr::copy_async(received.data(), device.data(), bytes, stream);

  // or use it from later work on the same stream.
  stream.enqueue([&] { std::cout << "The last value is " << received.back() << ".\n"; });

  download.wait();
  stream.synchronize();
  std::cout << hr::stats().staged_bytes << " bytes were staged.\n";
  return received == sent ? 0 : 1;
} catch (const std::exception& problem) {
  std::cerr << problem.what() << '\n';
  return 1;
}

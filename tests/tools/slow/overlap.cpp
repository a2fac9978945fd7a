#include <array>
#include <chrono>
#include <thread>
#include <vector>

#include "sample.hpp"

// Chunks go up, through a kernel and down, on four streams. Each variant keeps them from
// overlapping in another way.
void sample(std::string_view variant) {
  constexpr std::size_t bytes = 32 * MiB;
  std::array<cudaStream_t, 4> streams{};
  for (cudaStream_t& each : streams) check(cudaStreamCreate(&each));
  cudaEvent_t done = nullptr;
  check(cudaEventCreate(&done));
  const auto gpu = tools::on_gpu_by_cuda(streams.size() * bytes);
  const auto pinned = tools::pinned_by_cuda(bytes);
  const auto result = tools::pinned_by_cuda(bytes);
  std::vector<char> ordinary(variant == "blocking-copies" ? bytes : 0, 1);
  void* const sink = ordinary.empty() ? result.get() : ordinary.data();

  for (std::size_t chunk = 0; chunk < 24; ++chunk) {
    const std::size_t nth = variant == "one-stream" ? 0 : chunk % streams.size();
    cudaStream_t stream = streams[nth];
    char* const there = static_cast<char*>(gpu.get()) + (nth * bytes);
    if (variant == "event-waits") check(cudaStreamWaitEvent(stream, done));         // The culprit.
    check(cudaMemcpyAsync(there, pinned.get(), bytes, cudaMemcpyDefault, stream));  // The culprit.
    launch_spin(0.002, stream);
    check(cudaMemcpyAsync(sink, there, bytes, cudaMemcpyDefault, stream));  // The culprit.
    if (variant == "event-waits") check(cudaEventRecord(done, stream));
    if (variant == "default-stream") check(cudaMemsetAsync(there, 0, 4));  // The culprit.
    if (variant == "host-waits") check(cudaDeviceSynchronize());           // The culprit.
    if (variant == "allocations") {
      void* scratch = nullptr;
      check(cudaMalloc(&scratch, bytes));
      check(cudaFree(scratch));  // The culprit.
    }
    if (variant == "issued-late") std::this_thread::sleep_for(std::chrono::milliseconds(8));
  }
  check(cudaDeviceSynchronize());
}

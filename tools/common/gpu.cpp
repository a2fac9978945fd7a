#include "common/gpu.hpp"

#include <chrono>
#include <stdexcept>
#include <vector>

#include "common/median.hpp"

namespace tools {

void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  throw std::runtime_error(std::string("a plain CUDA call failed: ") + cudaGetErrorString(status));
}

std::string explain_missing_gpu(cudaError_t status) {
  int version = 0;
  if (cudaDriverGetVersion(&version) == cudaSuccess && version == 0) {
    return "no NVIDIA driver is installed";
  }
  return cudaGetErrorString(status);
}

std::shared_ptr<void> pinned_by_cuda(std::size_t bytes) {
  void* data = nullptr;
  check(cudaHostAlloc(&data, bytes, cudaHostAllocDefault));
  return {data, cudaFreeHost};
}

std::shared_ptr<void> on_gpu_by_cuda(std::size_t bytes) {
  void* data = nullptr;
  check(cudaMalloc(&data, bytes));
  return {data, cudaFree};
}

std::shared_ptr<CUstream_st> make_stream() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return {stream, cudaStreamDestroy};
}

double typical_seconds(double budget, const std::function<void()>& run,
                       const std::function<void()>& prepare) {
  using clock = std::chrono::steady_clock;
  const auto once = [&] {
    if (prepare) prepare();
    const auto start = clock::now();
    run();
    return std::chrono::duration<double>(clock::now() - start).count();
  };
  const auto deadline = clock::now() + std::chrono::duration<double>(budget);
  once();
  std::vector<double> times{once()};
  while (clock::now() < deadline) times.push_back(once());
  return median(times);
}

double copy_seconds(double budget, void* dst, const void* src, std::size_t bytes,
                    cudaStream_t stream) {
  return typical_seconds(budget, [&] {
    check(cudaMemcpyAsync(dst, src, bytes, cudaMemcpyDefault, stream));
    check(cudaStreamSynchronize(stream));
  });
}

}  // namespace tools

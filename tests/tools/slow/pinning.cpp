#include "sample.hpp"

void sample(std::string_view variant) {
  constexpr std::size_t bytes = 16 * MiB;
  const auto gpu = tools::on_gpu_by_cuda(bytes);
  void* staging = nullptr;
  for (int n = 0; n < 10; ++n) {
    if (staging == nullptr) check(cudaMallocHost(&staging, bytes));  // The culprit.
    check(cudaMemcpy(gpu.get(), staging, bytes, cudaMemcpyHostToDevice));
    if (variant == "fixed") continue;
    check(cudaFreeHost(staging));
    staging = nullptr;
  }
}

#include <vector>

#include "sample.hpp"

void sample(std::string_view variant) {
  constexpr std::size_t bytes = 64 * MiB;
  const auto gpu = tools::on_gpu_by_cuda(bytes);
  const auto pinned = tools::pinned_by_cuda(bytes);
  const std::vector<char> ordinary(bytes, 1);
  const void* const source = variant == "fixed" ? pinned.get() : ordinary.data();
  for (int n = 0; n < 10; ++n) {
    check(cudaMemcpy(gpu.get(), source, bytes, cudaMemcpyHostToDevice));  // The culprit.
  }
}

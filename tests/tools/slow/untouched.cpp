#include <cstdlib>

#include "sample.hpp"

void sample(std::string_view variant) {
  constexpr std::size_t bytes = 64 * MiB;
  const auto gpu = tools::on_gpu_by_cuda(bytes);
  const auto kept = tools::pinned_by_cuda(bytes);
  for (int n = 0; n < 10; ++n) {
    const auto to =
        variant == "fixed" ? kept : std::shared_ptr<void>(std::malloc(bytes), std::free);
    check(cudaMemcpy(to.get(), gpu.get(), bytes, cudaMemcpyDeviceToHost));  // The culprit.
  }
}

#include "sample.hpp"

// Fixed, the rows lie side by side on the host too, and go as one.
void sample(std::string_view variant) {
  constexpr std::size_t width = 4;
  constexpr std::size_t rows = MiB;
  constexpr std::size_t pitch = 3 * width;
  const auto gpu = tools::on_gpu_by_cuda(rows * width);
  const auto host = tools::pinned_by_cuda(rows * pitch);
  constexpr auto up = cudaMemcpyHostToDevice;
  for (int n = 0; n < 10; ++n) {
    if (variant == "fixed") {
      check(cudaMemcpy(gpu.get(), host.get(), rows * width, up));
      continue;
    }
    check(cudaMemcpy2D(gpu.get(), width, host.get(), pitch, width, rows, up));  // The culprit.
  }
}

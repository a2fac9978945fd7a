#include "sample.hpp"

void sample(std::string_view variant) {
  constexpr std::size_t bytes = 1 * MiB;
  const std::size_t piece = variant == "fixed" ? bytes : 2048;
  const auto gpu = tools::on_gpu_by_cuda(bytes);
  const auto host = tools::pinned_by_cuda(bytes);
  for (std::size_t at = 0; at < bytes; at += piece) {
    char* const to = static_cast<char*>(gpu.get()) + at;
    const char* const from = static_cast<char*>(host.get()) + at;
    check(cudaMemcpy(to, from, piece, cudaMemcpyHostToDevice));  // The culprit.
  }
}

#include "sample.hpp"

void sample(std::string_view variant) {
  float loss = 0;
  const auto gpu = tools::on_gpu_by_cuda(sizeof loss);
  for (int n = 0; n < 10; ++n) {
    launch_spin(0.01, nullptr);
    if (variant == "fixed") check(cudaDeviceSynchronize());
    check(cudaMemcpy(&loss, gpu.get(), sizeof loss, cudaMemcpyDeviceToHost));  // The culprit.
  }
}

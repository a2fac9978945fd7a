#include "sample.hpp"

// A solver that asks whether it has converged. Fixed, it asks once in a hundred steps.
void sample(std::string_view variant) {
  float error = 0;
  const auto gpu = tools::on_gpu_by_cuda(sizeof error);
  const int period = variant == "fixed" ? 100 : 1;
  for (int step = 1; step <= 500; ++step) {
    launch_spin(0, nullptr);
    if (step % period != 0) continue;
    check(cudaMemcpy(&error, gpu.get(), sizeof error, cudaMemcpyDeviceToHost));  // The culprit.
  }
}

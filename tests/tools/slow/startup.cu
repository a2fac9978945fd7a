#include <cuda_runtime.h>

#include "sample.hpp"

__device__ float scale;  // NOLINT(misc-use-internal-linkage)

void sample(std::string_view variant) {
  const float value = 2;
  if (variant == "fixed") check(cudaFree(nullptr));
  check(cudaMemcpyToSymbol(scale, &value, sizeof value));  // The culprit.
}

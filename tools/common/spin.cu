#include "common/spin.hpp"

namespace tools {
namespace {

__device__ unsigned long long gpu_nanoseconds() {
  unsigned long long time = 0;  // NOLINT(misc-const-correctness)
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
}

}  // namespace

__global__ void spin(unsigned long long nanoseconds) {  // NOLINT(misc-use-internal-linkage)
  const unsigned long long start = gpu_nanoseconds();
  while (gpu_nanoseconds() - start < nanoseconds) {
  }
}

void launch_spin(double seconds, cudaStream_t stream) {
  spin<<<1, 1, 0, stream>>>(static_cast<unsigned long long>(seconds * 1e9));
}

}  // namespace tools

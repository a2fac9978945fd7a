#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>

namespace bench {

/// The steps of a kernel of the compute load. On an H100, they take 5 ms and 0.8 ms.
inline constexpr int long_kernel_steps = 300'000;
inline constexpr int short_kernel_steps = 48'000;

/// Enqueues kernels that each fill every multiprocessor of the current GPU.
void queue_compute_load(cudaStream_t stream, int launches, int steps = long_kernel_steps);
/// Runs such kernels for as many steps as 20 long ones. Returns their seconds, from CUDA events.
double time_compute_load(cudaStream_t stream, int steps);

void launch_widen(float* dst, const std::uint8_t* src, std::size_t count, cudaStream_t stream);

}  // namespace bench

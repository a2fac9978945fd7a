#pragma once

#include <cuda_runtime_api.h>

#include <chrono>
#include <cstddef>

void launch_spin(std::chrono::microseconds time, cudaStream_t stream);
/// Inverts every bit of a range.
void launch_invert(void* data, std::size_t bytes, cudaStream_t stream);
/// dst = 3 * a + b + 1 for each byte.
void launch_mix(void* dst, const void* a, const void* b, std::size_t bytes, cudaStream_t stream);
/// Launches one of many kernels that do nothing, each of which is loaded at its first launch.
void launch_unused_kernel(std::size_t index, cudaStream_t stream);

#pragma once

#include <cuda_runtime_api.h>

#include <chrono>
#include <cstddef>
#include <cstdint>

/// Without `src`, fills `dst`. With it, copies it there, inverts the first byte of each element in
/// the rows, and sets `*stray` if a byte outside them is not the filler.
struct row_task {
  std::byte* dst = nullptr;
  const std::byte* src = nullptr;
  std::size_t bytes = 0;
  std::size_t first = 0;
  std::size_t rows = 1;
  std::size_t row_bytes = 0;
  std::size_t row_stride = 0;
  std::size_t element = 1;
  std::byte filler{};
  std::uint32_t* stray = nullptr;
};

void launch_rows(const row_task& task, cudaStream_t stream);
void launch_spin(std::chrono::microseconds time, cudaStream_t stream);
/// Takes every multiprocessor, for about twice that time.
void launch_wide_spin(std::chrono::microseconds time, cudaStream_t stream);
/// Inverts every bit of a range.
void launch_invert(void* data, std::size_t bytes, cudaStream_t stream);
/// dst = 3 * a + b + 1 for each byte.
void launch_mix(void* dst, const void* a, const void* b, std::size_t bytes, cudaStream_t stream);
/// Launches one of many kernels that do nothing, each of which is loaded at its first launch.
void launch_unused_kernel(std::size_t index, cudaStream_t stream);

#include "support/kernels.hpp"

#include <cuda/stream_ref>

#include <algorithm>
#include <array>
#include <cstdint>
#include <type_traits>
#include <utility>

#include <headrace/stream.hpp>

static_assert(std::is_convertible_v<cuda::stream_ref, headrace::stream_ref>);

namespace {

__device__ std::uint64_t nanoseconds() {
  std::uint64_t time = 0;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
}

__global__ void spin(std::uint64_t duration) {
  const std::uint64_t start = nanoseconds();
  // The count bounds the loop even if the timer does not advance.
  for (int turn = 0; turn < 1'000'000 && nanoseconds() - start < duration; ++turn) {
    __nanosleep(1000);
  }
}

__global__ void invert(unsigned char* data, std::size_t bytes) {
  const std::size_t threads = std::size_t{gridDim.x} * blockDim.x;
  for (std::size_t at = (blockIdx.x * blockDim.x) + threadIdx.x; at < bytes; at += threads) {
    data[at] = ~data[at];
  }
}

__global__ void mix(unsigned char* dst, const unsigned char* a, const unsigned char* b,
                    std::size_t bytes) {
  const std::size_t threads = std::size_t{gridDim.x} * blockDim.x;
  for (std::size_t at = (blockIdx.x * blockDim.x) + threadIdx.x; at < bytes; at += threads) {
    dst[at] = (3 * a[at]) + b[at] + 1;
  }
}

__global__ void rows(row_task task) {
  const std::size_t threads = std::size_t{gridDim.x} * blockDim.x;
  for (std::size_t at = (blockIdx.x * blockDim.x) + threadIdx.x; at < task.bytes; at += threads) {
    auto value = static_cast<unsigned char>(task.src != nullptr ? task.src[at] : task.filler);
    const std::size_t within = (at - task.first) % task.row_stride;
    if (at < task.first || (at - task.first) / task.row_stride >= task.rows ||
        within >= task.row_bytes) {
      if (value != static_cast<unsigned char>(task.filler)) *task.stray = 1;
    } else if (task.src != nullptr && (within & (task.element - 1)) == 0) {
      value = ~value;
    }
    task.dst[at] = static_cast<std::byte>(value);
  }
}

template <std::size_t Index>
__global__ void unused() {}

template <std::size_t... Index>
auto unused_kernels(std::index_sequence<Index...> /*indices*/) {
  return std::array{unused<Index>...};
}

}  // namespace

void launch_spin(std::chrono::microseconds time, cudaStream_t stream) {
  spin<<<1, 1, 0, stream>>>(std::chrono::nanoseconds(time).count());
}

void launch_wide_spin(std::chrono::microseconds time, cudaStream_t stream) {
  spin<<<512, 1024, 0, stream>>>(std::chrono::nanoseconds(time).count());
}

void launch_rows(const row_task& task, cudaStream_t stream) {
  const auto blocks = static_cast<unsigned>(std::min<std::size_t>(1024, (task.bytes / 1024) + 1));
  rows<<<blocks, 256, 0, stream>>>(task);
}

void launch_invert(void* data, std::size_t bytes, cudaStream_t stream) {
  invert<<<1024, 256, 0, stream>>>(static_cast<unsigned char*>(data), bytes);
}

void launch_mix(void* dst, const void* a, const void* b, std::size_t bytes, cudaStream_t stream) {
  mix<<<128, 256, 0, stream>>>(static_cast<unsigned char*>(dst),
                               static_cast<const unsigned char*>(a),
                               static_cast<const unsigned char*>(b), bytes);
}

void launch_unused_kernel(std::size_t index, cudaStream_t stream) {
  static const auto kernels = unused_kernels(std::make_index_sequence<48>{});
  kernels[index % kernels.size()]<<<1, 1, 0, stream>>>();
}

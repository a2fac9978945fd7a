#include "bench/harness/kernels.hpp"

#include <memory>

#include "common/gpu.hpp"

namespace bench {
namespace {

using tools::check;

__device__ float result;

__global__ void multiply_add(int steps, float scale) {
  auto a = static_cast<float>(threadIdx.x);
  auto b = static_cast<float>(blockIdx.x);
  for (int step = 0; step < steps; ++step) {
    a = fmaf(a, scale, 1.0F);
    b = fmaf(b, scale, 2.0F);
  }
  // This is never true, but it keeps the compiler from removing the loop.
  if (a + b < 0) result = a;
}

__global__ void widen(float* dst, const std::uint8_t* src, std::size_t count) {
  const std::size_t threads = std::size_t{gridDim.x} * blockDim.x;
  for (std::size_t n = (blockIdx.x * blockDim.x) + threadIdx.x; n < count; n += threads) {
    dst[n] = src[n];
  }
}

std::shared_ptr<CUevent_st> record_event(cudaStream_t stream) {
  cudaEvent_t handle = nullptr;
  check(cudaEventCreateWithFlags(&handle, cudaEventBlockingSync));
  std::shared_ptr<CUevent_st> event(handle, cudaEventDestroy);
  check(cudaEventRecord(handle, stream));
  return event;
}

}  // namespace

void queue_compute_load(cudaStream_t stream, int launches, int steps) {
  constexpr int threads = 256;
  int gpu = 0;
  int multiprocessors = 0;
  int blocks_each = 0;
  check(cudaGetDevice(&gpu));
  check(cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, gpu));
  check(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks_each, multiply_add, threads, 0));

  // Each launch is exactly one wave of blocks, so losing even one multiprocessor to a copy shows.
  for (int launch = 0; launch < launches; ++launch) {
    multiply_add<<<multiprocessors * blocks_each, threads, 0, stream>>>(steps, 0.5F);
  }
  check(cudaGetLastError());
}

double time_compute_load(cudaStream_t stream, int steps) {
  const auto start = record_event(stream);
  queue_compute_load(stream, 20 * long_kernel_steps / steps, steps);
  const auto stop = record_event(stream);
  check(cudaEventSynchronize(stop.get()));
  float milliseconds = 0;
  check(cudaEventElapsedTime(&milliseconds, start.get(), stop.get()));
  return milliseconds / 1000.0;
}

void launch_widen(float* dst, const std::uint8_t* src, std::size_t count, cudaStream_t stream) {
  widen<<<4096, 256, 0, stream>>>(dst, src, count);
  check(cudaGetLastError());
}

}  // namespace bench

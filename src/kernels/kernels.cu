/// The entry points. The build compiles this file to a fatbin, which kernel_set.cpp loads.
#include "kernels/elements.hpp"
#include "kernels/parking.hpp"
#include "kernels/segments.hpp"

using namespace headrace::detail;

namespace {

struct gpu_block {
  unsigned index = blockIdx.x;
  unsigned count = gridDim.x;
  unsigned threads = blockDim.x;

  /// Runs `step` on every thread of the block, and returns when all have finished it.
  template <class Step>
  __device__ void each(const Step& step) const {
    step(threadIdx.x);
    __syncthreads();
  }
};

template <std::size_t Bytes>
__device__ std::uintptr_t shared_memory() {
  __shared__ std::array<cell, Bytes / cell_bytes> cells;
  return reinterpret_cast<std::uintptr_t>(&cells);
}

template <std::size_t Nth>
using list = segment_list<segment_capacities[Nth]>;

}  // namespace

extern "C" {

// These three differ in how many pieces fit in their arguments. Fewer arguments launch sooner.
__global__ void headrace_copy_few(const __grid_constant__ list<0> segments) {
  copy_segments(segments, gpu_block{});
}

__global__ void headrace_copy_more(const __grid_constant__ list<1> segments) {
  copy_segments(segments, gpu_block{});
}

__global__ void headrace_copy_many(const __grid_constant__ list<2> segments) {
  copy_segments(segments, gpu_block{});
}

__global__ void headrace_write_array(const __grid_constant__ element_task task) {
  write_array(task, gpu_block{}, shared_memory<tile_bytes>());
}

__global__ void headrace_read_array(const __grid_constant__ element_task task) {
  read_array(task, gpu_block{}, shared_memory<tile_bytes>());
}

__global__ void headrace_unpack(const __grid_constant__ element_task task) {
  unpack_elements(task, gpu_block{}, shared_memory<packed_block_bytes>());
}

__global__ void headrace_pack_parcel(const __grid_constant__ parcel_task task) {
  __shared__ codec_scratch shared;
  pack_tile(task, gpu_block{}, shared);
}

__global__ void headrace_unpack_parcel(const __grid_constant__ parcel_task task) {
  __shared__ codec_scratch shared;
  unpack_tile(task, gpu_block{}, shared);
}
}

#include "kernels/kernel_set.hpp"

#include <algorithm>
#include <chrono>
#include <map>
#include <memory>
#include <mutex>
#include <optional>

namespace headrace::detail {

const void* kernel_image();  // Defined in a file that the build generates.

namespace {

/// Runs a block's threads on the host, one after another.
struct emulated_block {
  unsigned index = 0;
  unsigned count = 1;
  unsigned threads = warp_threads;

  template <class Step>
  void each(const Step& step) const {
    for (unsigned thread = 0; thread < threads; ++thread) step(thread);
  }
};

template <std::size_t Nth>
constexpr kernel_source copying(const char* name) {
  using list = segment_list<segment_capacities[Nth]>;
  return {.name = name,
          .argument_bytes = sizeof(list),
          .emulate = [](const void* argument, unsigned block, unsigned blocks) {
            copy_segments(*static_cast<const list*>(argument),
                          emulated_block{.index = block, .count = blocks});
          }};
}

template <void (*Body)(const element_task&, const emulated_block&, std::uintptr_t)>
constexpr kernel_source moving_elements(const char* name) {
  return {.name = name,
          .argument_bytes = sizeof(element_task),
          .emulate = [](const void* argument, unsigned block, unsigned blocks) {
            alignas(cell) std::array<std::byte, packed_block_bytes> shared;
            Body(*static_cast<const element_task*>(argument), {.index = block, .count = blocks},
                 reinterpret_cast<std::uintptr_t>(shared.data()));
          }};
}

template <void (*Body)(const parcel_task&, const emulated_block&, codec_scratch&)>
constexpr kernel_source coding_parcels(const char* name) {
  return {.name = name,
          .argument_bytes = sizeof(parcel_task),
          .emulate = [](const void* argument, unsigned block, unsigned blocks) {
            codec_scratch shared;
            Body(*static_cast<const parcel_task*>(argument), {.index = block, .count = blocks},
                 shared);
          }};
}

enum : std::size_t {
  write_kernel = segment_capacities.size(),
  read_kernel,
  unpack_kernel,
  pack_parcel_kernel,
  unpack_parcel_kernel
};

constexpr std::array sources{copying<0>("headrace_copy_few"),
                             copying<1>("headrace_copy_more"),
                             copying<2>("headrace_copy_many"),
                             moving_elements<write_array>("headrace_write_array"),
                             moving_elements<read_array>("headrace_read_array"),
                             moving_elements<unpack_elements>("headrace_unpack"),
                             coding_parcels<pack_tile>("headrace_pack_parcel"),
                             coding_parcels<unpack_tile>("headrace_unpack_parcel")};

launch_shape blocks_for(std::size_t jobs, unsigned most_blocks, unsigned threads) {
  return {.blocks = static_cast<unsigned>(std::min<std::size_t>(jobs, most_blocks)),
          .threads = threads};
}

/// Launches enough warps to hide the link's latency, even if each unit holds only a few bytes.
launch_shape for_segments(const longest_segment_list& list) {
  constexpr unsigned threads = 256;
  constexpr std::size_t bytes_in_flight = 512 * KiB;
  const std::size_t warps = list.units * std::min(bytes_in_flight, list.bytes) / list.bytes;
  return blocks_for(divide_up(warps, threads / warp_threads), 256, threads);
}

/// Launches enough blocks that some keep the link busy while the others compute.
launch_shape for_tiles(std::size_t bytes, std::size_t bytes_each, unsigned most_blocks) {
  return blocks_for(divide_up(bytes, bytes_each), most_blocks, 512);
}

/// Launches a block for each tile, with a thread for each group of 16-bit values.
launch_shape for_parcel(const parcel_task& task) {
  const parcel_piece& last = task.pieces[task.count - 1];
  const std::size_t end = last.first_tile + divide_up(last.bytes, codec_tile_bytes);
  return {.blocks = static_cast<unsigned>(end - task.pieces[0].first_tile),
          .threads = prefix_sums::most};
}

}  // namespace

const kernel_set* kernel_set::of(const context_scope& scope) {
  using clock = std::chrono::steady_clock;
  struct entry {
    std::mutex loading;
    clock::time_point next_try{};
    std::optional<kernel_set> kernels;
  };
  struct registry {
    std::mutex mutex;
    std::map<std::pair<int, std::uint64_t>, entry> by_context;
  };
  static auto* const all = new registry;  // Never destroyed: copies may go on during exit.

  const context owner = lasting_context(scope.ctx());
  entry& found = [&]() -> entry& {
    const std::scoped_lock lock(all->mutex);
    return all->by_context[{owner.gpu, owner.id}];
  }();
  const std::scoped_lock lock(found.loading);
  if (!found.kernels && clock::now() >= found.next_try) {
    try {
      const context_scope loading_in(owner);
      kernel_set loaded;
      if (the_driver().load_kernels(kernel_image(), sources, loaded.functions_)) {
        found.kernels = loaded;
      }
      found.next_try = clock::time_point::max();
    } catch (const error& cause) {
      if (cause.code() != errc::out_of_memory) throw;
      found.next_try = clock::now() + std::chrono::seconds(30);  // On a full GPU, do without.
    }
  }
  return found.kernels ? &*found.kernels : nullptr;
}

void kernel_set::copy(const longest_segment_list& list, stream_handle stream) const {
  const auto nth = std::ranges::lower_bound(segment_capacities, std::size_t{list.count}) -
                   segment_capacities.begin();
  the_driver().launch(functions_[static_cast<std::size_t>(nth)], for_segments(list), &list, stream);
}

void kernel_set::write_array(const element_task& task, stream_handle stream) const {
  const std::size_t bytes = task.elements * size_of(task.change.from);
  the_driver().launch(functions_[write_kernel], for_tiles(bytes, tile_bytes, 128), &task, stream);
}

void kernel_set::read_array(const element_task& task, stream_handle stream) const {
  const std::size_t bytes = task.elements * size_of(task.change.to);
  the_driver().launch(functions_[read_kernel], for_tiles(bytes, tile_bytes, 128), &task, stream);
}

void kernel_set::unpack(const element_task& task, stream_handle stream) const {
  const std::size_t bytes = task.elements * size_of(task.change.from);
  the_driver().launch(functions_[unpack_kernel], for_tiles(bytes, packed_value_bytes, 64), &task,
                      stream);
}

void kernel_set::pack_parcel(const parcel_task& task, stream_handle stream) const {
  the_driver().launch(functions_[pack_parcel_kernel], for_parcel(task), &task, stream);
}

void kernel_set::unpack_parcel(const parcel_task& task, stream_handle stream) const {
  the_driver().launch(functions_[unpack_parcel_kernel], for_parcel(task), &task, stream);
}

}  // namespace headrace::detail

/// The loops that move bytes into and out of staging memory.
#pragma once

#include <cstddef>
#include <span>

namespace headrace::detail {

/// Takes any alignment. Its stores are visible to the GPU before any store made after it returns.
using copy_loop = void (*)(std::byte* dst, const std::byte* src, std::size_t bytes) noexcept;

/// Where a loop leaves the bytes that it writes. Ordinary stores would leave them dirty in one
/// core's own cache, where a DMA reads them at a third of the link's speed.
enum class store_to {
  /// Non-temporal stores: the fastest for one thread. But a DMA that then reads them competes with
  /// the other threads' writes for the memory channels.
  memory,
  /// Ordinary stores that are then pushed out to the cache that all cores and the GPU share. It
  /// takes
  /// twice the threads, and a third of the memory traffic.
  shared_cache,
};

struct named_copy_loop {
  const char* name;
  store_to target;
  copy_loop run;
};

/// The loops that this CPU can run, from the portable one to the widest.
std::span<const named_copy_loop> copy_loops();

/// Null if this CPU has no loop for that target. There is always one for `memory`.
copy_loop best_copy_loop(store_to target);

}  // namespace headrace::detail

/// Which way a copy between pageable memory and the GPU should go.
#pragma once

#include <cstddef>

#include "base/units.hpp"

namespace headrace::detail {

enum class direction { upload, download };

/// Below this the driver's own copy is as fast as ours.
inline constexpr std::size_t least_staged_bytes = 128 * KiB;

/// How much the driver copies for a caller that found every lane busy, before it looks again.
inline constexpr std::size_t fallback_slice_bytes = 8 * MiB;

struct route_facts {
  std::size_t bytes = 0;
  int threads = 1;
  bool has_lanes = true;       ///< There is a pinned budget, and the stream is in the engine's context.
  bool stream_flags = true;    ///< Streams can wait for the workers.
  bool driver_is_fast = false; ///< Managed memory, or a host that is coherent with the GPU.
};

/// A blocking copy is staged for speed alone.
constexpr bool stages_blocking(const route_facts& copy) {
  return copy.has_lanes && copy.bytes >= least_staged_bytes && copy.threads > 1 &&
         !copy.driver_is_fast;
}

/// An asynchronous copy is staged whenever it can be: nothing else reaches pageable memory in
/// stream order without blocking the caller.
constexpr bool stages_async(const route_facts& copy) {
  return copy.has_lanes && copy.stream_flags;
}

/// The driver has one staging area for all pageable copies, and a copy that waits for its stream
/// keeps it from all other threads. Such a copy should wait for the stream beforehand.
constexpr bool would_hold_up_driver(direction way, std::size_t bytes) {
  return way == direction::upload ? bytes > 1 * MiB : bytes >= least_staged_bytes;
}

}  // namespace headrace::detail

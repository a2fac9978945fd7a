/// The shape of a staged copy. A lane's ring is made of *slots*. One DMA moves a *chunk*, which is a
/// run of slots, and one thread moves a *piece*, which is part of a slot.
#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <vector>

#include "base/units.hpp"
#include "plan/route.hpp"

namespace headrace::detail {

inline constexpr std::size_t slot_bytes = 256 * KiB;
inline constexpr std::size_t smallest_lane_bytes = 2 * MiB;
// Larger than the private caches of all the threads that read it. A download into lines that a core
// still holds runs at less than half speed.
inline constexpr std::size_t largest_lane_bytes = 32 * MiB;

/// Every DMA costs a few microseconds, so chunks want to be large; but nothing overlaps the first
/// and the last, so those want to be small.
struct chunk_ramp {
  std::size_t first_slots = 1;
  std::size_t rise_percent = 100;  ///< A chunk is at most this much of what came before it,
  std::size_t last_slots = 1;
  std::size_t fall_percent = 100;  ///< and at most this much of what is left.
  std::size_t most_slots = 1;
};

struct staging_plan {
  direction way = direction::upload;
  int threads = 1;                       ///< The caller included.
  std::size_t piece_bytes = slot_bytes;  ///< Divides `slot_bytes`.
  chunk_ramp ramp{};
};

struct staging_facts {
  direction way = direction::upload;
  std::size_t bytes = 0;
  bool untouched = false;  ///< The host side has yet to be faulted in.
  int threads = 1;         ///< The most that may be used,
  int link_threads = 1;    ///< and how many fill the link.
};

staging_plan plan_staging(const staging_facts& copy);

/// How many threads fill a link. More would only take memory bandwidth from the DMA.
int link_threads(std::optional<double> gigabytes_per_second);

/// Splits a pinned budget into lanes, widest first. Later lanes serve only while the earlier ones
/// share the link with them, so they can be narrow, and many streams get one.
std::vector<std::size_t> lane_sizes(std::size_t budget_bytes);

struct chunk_position {
  std::size_t done = 0;  ///< Slots of this copy that are in earlier chunks.
  std::size_t total = 0;
  std::size_t ring_index = 0;
  std::size_t ring_slots = 0;
};

/// The length of the next chunk, in slots. It never wraps around the ring, and it leaves the host
/// most of the ring to work on meanwhile.
constexpr std::size_t next_chunk(const chunk_ramp& ramp, const chunk_position& at) {
  const std::size_t left = at.total - at.done;
  return std::min({std::max(ramp.first_slots, at.done * ramp.rise_percent / 100),
                   std::max(ramp.last_slots, left * ramp.fall_percent / 100), ramp.most_slots,
                   divide_up(at.ring_slots, 4), at.ring_slots - at.ring_index, left});
}

}  // namespace headrace::detail

/// How a staged copy is divided, and how many threads it gets. A lane's ring is made of *slots*.
/// One DMA moves a *chunk*, which is a run of slots. One thread moves a *tile*, which lies within a
/// slot, or for a read from a disk is a few whole slots.
#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "base/store_to.hpp"
#include "base/units.hpp"
#include "plan/route.hpp"
#include "plan/throughput_estimate.hpp"

namespace headrace::detail {

inline constexpr std::size_t slot_bytes = 256 * KiB;
inline constexpr std::size_t smallest_lane_bytes = 2 * MiB;
// A ring has to be larger than the private caches of all the threads that read it, since a download
// into lines that a core still holds runs at less than half speed.
inline constexpr std::size_t largest_lane_bytes = 32 * MiB;

/// A shorter copy is nearly over when sleeping workers arrive. On a busy host, waking them may also
/// cost the caller its core.
inline constexpr std::size_t worth_waking_bytes = 2 * MiB;

/// How many threads read from a disk at once. Each sleeps through its read, so it needs no core.
inline constexpr int reads_in_flight = 16;
/// How much each of them asks for. A virtual disk is a fifth slower with reads of one slot.
inline constexpr std::size_t disk_read_bytes = 2 * MiB;

/// How the chunks of a copy grow and then shrink. Every DMA idles the link for some 4 us, which
/// favours large chunks. But nothing overlaps the first chunk and the last, so those are small.
///
/// The host gets about one slot further ahead of the link in each of those gaps. So even a host
/// that only matches the link can make each chunk one slot longer than the one before.
struct chunk_ramp {
  std::size_t first_slots = 1;
  std::size_t rise_percent = 0;  ///< Further growth, in percent of the slots done so far.
  std::size_t last_slots = 1;
  std::size_t fall_percent = 100;  ///< A longer chunk takes at most this much of what is left.
  std::size_t most_slots = 1;
  std::size_t fewest_a_lap = 4;  ///< Chunks in one lap of the ring.
};

struct staging_plan {
  direction dir = direction::upload;
  store_to target = store_to::memory;
  int threads = 1;                      ///< The caller included.
  std::size_t tile_bytes = slot_bytes;  ///< Divides `slot_bytes`, or is a multiple of it.
  chunk_ramp ramp{};
  /// Gets the times of some tiles, unless it is null.
  throughput_estimate* throughput = nullptr;
  /// The bytes of an upload that go to `shared_cache_later` in place of `target`.
  extent undemoted{};
  bool may_block = false;  ///< The lane's own workers move the tiles, and not the engine's.

  [[nodiscard]] store_to target_at(std::size_t offset) const noexcept {
    return undemoted.contains(offset) ? store_to::shared_cache_later : target;
  }
  /// Whether the tile at `offset` is one of the few that are timed.
  [[nodiscard]] bool timed_at(std::size_t offset) const noexcept {
    return throughput != nullptr && offset / tile_bytes % 16 == 8 &&
           (undemoted.size == 0 || undemoted.contains(offset));
  }
};

/// What an engine knows of its machine.
struct machine_model {
  int threads = 1;  ///< The most threads that a copy may use.
  /// The link's raw rate. Threads beyond those that match it only take bandwidth from the DMA.
  double link_gigabytes_per_second = 0;
  bool stores_to_shared_cache = false;
  std::size_t private_cache_bytes = 0;  ///< One core's private cache, or 0 if unknown.
  throughput_estimate upload_by_memory{};
  throughput_estimate upload_by_cache{};
  throughput_estimate long_upload{throughput_estimate::fastest_if_long};
  throughput_estimate download{};
  throughput_estimate long_download{throughput_estimate::fastest_if_long};
};

struct staging_info {
  direction dir = direction::upload;
  std::size_t bytes = 0;
  std::size_t host_work = bytes;  ///< The bytes of a plain copy that would keep the host as busy.
  bool random_access = false;     ///< The copy reads short rows from a list.
  bool untouched = false;         ///< The host side has yet to be faulted in.
  bool alone = false;             ///< The caller copies alone, and lets the workers sleep.
  std::size_t lane_bytes = largest_lane_bytes;
  bool may_block = false;        ///< As in `host_traits`.
  std::optional<int> threads{};  ///< As in `host_traits`.
  bool reads_disk = false;       ///< As in `host_traits`.
};

store_to choose_target(const staging_info& copy, const machine_model& machine);

/// The stores for an upload that first collects each step in a buffer. If such an upload leaves the
/// link waiting, the stores that cost a thread least are better than the planned `target`.
constexpr store_to stepwise_target(store_to target, std::size_t host_work, std::size_t bytes) {
  const bool link_waits = host_is_slower(host_work, bytes);
  return target == store_to::shared_cache && link_waits ? store_to::memory : target;
}

staging_plan plan_staging(const staging_info& copy, machine_model& machine);

/// Splits a pinned budget into lanes, the largest first. A later lane is used only while the
/// earlier ones share the link with it, so it can be small, and many streams get a lane.
std::vector<std::size_t> lane_sizes(std::size_t budget_bytes);

struct chunk_position {
  std::size_t done = 0;  ///< Slots of this copy that are in earlier chunks.
  std::size_t total = 0;
  std::size_t ring_index = 0;
  std::size_t ring_slots = 0;
};

/// The length of the next chunk, in slots. It never wraps around the ring, and it leaves the host
/// the rest of the ring to work on meanwhile.
std::size_t next_chunk(const chunk_ramp& ramp, const chunk_position& at);

}  // namespace headrace::detail

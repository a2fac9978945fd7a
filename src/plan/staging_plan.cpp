#include "plan/staging_plan.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

namespace headrace::detail {

namespace {

// In an upload the host is barely faster than the link. In a download it is much faster, so the
// chunks may grow quickly. In both they shrink at the end, in case the host is the slower side.
constexpr chunk_ramp upload_ramp{
    .first_slots = 1, .rise_percent = 0, .last_slots = 3, .fall_percent = 70, .most_slots = 32};
constexpr chunk_ramp download_ramp{
    .first_slots = 3, .rise_percent = 50, .last_slots = 4, .fall_percent = 60, .most_slots = 32};
constexpr std::size_t ramp_bytes = 128 * MiB;  // About where an upload's chunks reach full size.

/// A long upload ends up with full-size chunks anyway, and saves gaps by getting there sooner.
chunk_ramp choose_ramp(const staging_info& copy) {
  if (copy.dir == direction::download) return download_ramp;
  chunk_ramp ramp = upload_ramp;
  if (copy.bytes > ramp_bytes / 2) ramp.rise_percent = 15;
  return ramp;
}

bool is_long_plain_download(const staging_info& copy) {
  return copy.dir == direction::download && copy.bytes > ramp_bytes && copy.host_work == copy.bytes;
}

throughput_estimate& throughput_for(const staging_info& copy, store_to target,
                                    machine_model& machine) {
  if (is_long_plain_download(copy)) return machine.long_download;
  if (copy.dir == direction::download) return machine.download;
  return target == store_to::memory ? machine.upload_by_memory : machine.upload_by_cache;
}

/// Whether all threads together, at a cautious throughput, would reach `share` of the link's speed.
bool has_threads_for(double share, const machine_model& machine) {
  return machine.threads * throughput_estimate::cautious >=
         share * machine.link_gigabytes_per_second;
}

/// How much faster than the link the threads should be.
double headroom(const staging_info& copy) {
  // While chunks are still growing, the link keeps waiting for the host.
  if (copy.bytes <= ramp_bytes) return 1.5;
  if (copy.dir == direction::download) return 1;
  // An upload's threads have to get ahead of the link. The throughput is measured only on plain
  // copies, so others get a wider margin.
  return copy.host_work == copy.bytes ? 1.2 : 1.5;
}

int choose_threads(const staging_info& copy, const machine_model& machine,
                   const throughput_estimate& throughput) {
  // Scattered bytes keep a thread waiting for memory, so fewer of them are worth another one.
  const std::size_t share = copy.host_work == copy.bytes ? 64 * KiB : 16 * KiB;
  const auto for_size = static_cast<double>(divide_up(copy.host_work, share));
  const double effort = static_cast<double>(copy.host_work) / static_cast<double>(copy.bytes);
  const double for_link = std::ceil(headroom(copy) * effort * machine.link_gigabytes_per_second /
                                    throughput.gigabytes_per_second());
  // Faulting pages in and reading at random are bound by the CPUs, not by the link.
  const double useful =
      copy.untouched || copy.random_access ? for_size : std::min(for_size, for_link);
  return static_cast<int>(std::min<double>(useful, machine.threads));
}

/// Whether a long upload should use ordinary stores in its middle. If the threads are too few to
/// load the memory channels, the faster kind of store depends on the host. So once non-temporal
/// stores have fallen short of the link, one upload tries the others, and the faster kind is kept.
bool prefers_ordinary_stores(const staging_info& copy, const machine_model& machine) {
  if (has_threads_for(0.5, machine)) return true;
  const double non_temporal = machine.upload_by_memory.gigabytes_per_second();
  return copy.host_work == copy.bytes && machine.upload_by_memory.measured() &&
         machine.threads * non_temporal < 0.7 * machine.link_gigabytes_per_second &&
         (!machine.long_upload.measured() ||
          machine.long_upload.gigabytes_per_second() > non_temporal);
}

/// Lets the middle of a long upload do without CLDEMOTE. A store is evicted from a core's cache
/// anyway, once that core has moved as much again as the cache holds. So ordinary stores will do
/// wherever the threads are that far ahead of the DMA. At the end of a copy they never are. At its
/// start they are only if the link waits for the host anyway.
void skip_demotion_if_possible(staging_plan& plan, const staging_info& copy,
                               machine_model& machine) {
  const bool link_waits = host_is_slower(copy.host_work, copy.bytes);
  if (copy.dir != direction::upload || copy.bytes <= ramp_bytes / (link_waits ? 2 : 1) ||
      copy.random_access || !machine.stores_to_shared_cache ||
      !prefers_ordinary_stores(copy, machine)) {
    return;
  }
  const auto lead_of = [&](int threads) {
    return static_cast<std::size_t>(threads) * machine.private_cache_bytes;
  };
  int threads = choose_threads(copy, machine, machine.long_upload);
  // `long_upload` is measured only on copies that skip CLDEMOTE, so it may still be the slow
  // default. Fall back to the normal thread count, which is enough.
  if (lead_of(threads) > copy.lane_bytes) threads = plan.threads;
  const std::size_t lead = lead_of(threads);
  if (lead == 0 || lead > copy.lane_bytes) return;

  const std::size_t start = link_waits ? 0 : lead;
  plan.undemoted = {.offset = start, .size = copy.bytes - lead - start};
  plan.threads = threads;
  if (plan.throughput != nullptr) plan.throughput = &machine.long_upload;
  // If the threads stay ahead, only the gaps between chunks are left to save. Longer chunks reduce
  // the threads' lead, so they need a ring with room to spare.
  if (!link_waits && lead <= copy.lane_bytes / 4 * 3) {
    plan.ramp.most_slots *= 2;
    plan.ramp.fewest_a_lap = 2;
  }
}

/// Small tiles let all the threads work on the first chunk, and large ones take fewer atomic
/// claims.
std::size_t choose_tile(const staging_info& copy) {
  if (copy.dir == direction::upload && copy.bytes <= 4 * MiB) return 16 * KiB;
  if (copy.bytes <= ramp_bytes) return 32 * KiB;
  return is_long_plain_download(copy) ? slot_bytes : 128 * KiB;
}

/// Each tile costs a system call, so it is at least a whole slot.
staging_plan plan_blocking(const staging_info& copy, chunk_ramp ramp,
                           const machine_model& machine) {
  std::size_t tile = slot_bytes;
  if (copy.reads_disk) {
    // The link is far faster than a disk, so short chunks leave most of the ring to the reads.
    // A lane's size is a power of two, so a tile is whole slots.
    tile = std::clamp(copy.lane_bytes / reads_in_flight, slot_bytes, disk_read_bytes);
    ramp.most_slots = tile / slot_bytes;
  }
  const auto threads = std::min(divide_up(copy.bytes, tile),
                                static_cast<std::size_t>(copy.threads.value_or(machine.threads)));
  return {.dir = copy.dir,
          .threads = static_cast<int>(threads),
          .tile_bytes = tile,
          .ramp = ramp,
          .may_block = true};
}

}  // namespace

/// Stores to the shared cache spare the memory channels. That does not matter for a short upload,
/// or with too few threads to load the channels. Such stores also read their line first, which
/// would slow a thread's random reads.
store_to choose_target(const staging_info& copy, const machine_model& machine) {
  const bool pays = copy.dir == direction::upload && copy.bytes >= 4 * MiB && !copy.random_access &&
                    has_threads_for(0.75, machine);
  return pays && machine.stores_to_shared_cache ? store_to::shared_cache : store_to::memory;
}

staging_plan plan_staging(const staging_info& copy, machine_model& machine) {
  const chunk_ramp ramp = choose_ramp(copy);
  if (copy.alone) return {.dir = copy.dir, .ramp = ramp};
  if (copy.may_block) return plan_blocking(copy, ramp, machine);

  const store_to target = choose_target(copy, machine);
  throughput_estimate& throughput = throughput_for(copy, target, machine);
  staging_plan plan{
      .dir = copy.dir,
      .target = target,
      .threads = choose_threads(copy, machine, throughput),
      .tile_bytes = choose_tile(copy),
      .ramp = ramp,
      .throughput = copy.untouched || copy.host_work != copy.bytes ? nullptr : &throughput};
  skip_demotion_if_possible(plan, copy, machine);
  return plan;
}

std::size_t next_chunk(const chunk_ramp& ramp, const chunk_position& at) {
  const std::size_t left = at.total - at.done;
  const auto earlier_chunks = static_cast<std::size_t>(std::sqrt(2 * at.done));
  return std::min({ramp.first_slots + earlier_chunks + (at.done * ramp.rise_percent / 100),
                   std::max(ramp.last_slots, left * ramp.fall_percent / 100), ramp.most_slots,
                   divide_up(at.ring_slots, ramp.fewest_a_lap), at.ring_slots - at.ring_index,
                   left});
}

std::vector<std::size_t> lane_sizes(std::size_t budget_bytes) {
  std::vector<std::size_t> sizes;
  while (budget_bytes >= smallest_lane_bytes) {
    sizes.push_back(
        std::clamp(std::bit_floor(budget_bytes / 3), smallest_lane_bytes, largest_lane_bytes));
    budget_bytes -= sizes.back();
  }
  return sizes;
}

}  // namespace headrace::detail

#include "copies/array/array_parts.hpp"

#include <algorithm>
#include <functional>
#include <iterator>
#include <map>
#include <memory>
#include <utility>

#include "copies/direct_part.hpp"
#include "plan/array_geometry.hpp"

namespace headrace::detail {
namespace {

/// A pair that goes through staging memory.
struct staged_pair {
  const checked_pair* pair = nullptr;
  array_plan dma_plan{};
  bool may_launch = false;  ///< A kernel may be launched for this pair alone.
};

void add_as_pieces(const checked_pair& pair, const array_plan& plan, bool kernels_reach,
                   direct_pieces& direct) {
  const layout device = plan.device.merged();
  layout_cursor on_host(plan.host, pair.rows.with_stride(pair.copy.host.strides[0]), 0);
  layout_cursor on_device(device, {}, 0);
  for (std::size_t done = 0; done < device.bytes();) {
    const std::size_t size = std::min(plan.host.item_bytes - (done % plan.host.item_bytes),
                                      device.item_bytes - (done % device.item_bytes));
    (suits_copy_engine(size) || !kernels_reach ? direct.by_driver : direct.short_pieces)
        .push_back(piece_between(pair.copy.dir, on_host.next_run(size).data,
                                 on_device.next_run(size).data, size));
    done += size;
  }
  direct.bytes += device.bytes();
}

/// The size of a plain copy that would take as long as the pair does without a lane.
std::size_t work_of(const staged_pair& each) {
  const array_copy& copy = each.pair->copy;
  const array_plan& plan = each.dma_plan;
  const std::size_t bytes = plan.device.bytes();
  const std::size_t host_bytes = bytes / size_of(copy.device.type) * size_of(copy.host.type);
  // Scattering is not counted for a small array, so that its copy stays on the calling thread.
  const std::size_t on_host =
      bytes <= small_copy_bytes ? bytes : std::max(bytes, host_work(plan.host, host_bytes));
  return on_host + driver_work(plan.device);
}

side_pair make_array_sides(const std::vector<staged_pair>& pairs,
                           const host_side_maker& make_host_side, const kernel_set* kernels,
                           counters& counts) {
  const auto arrays = std::make_shared<staged_arrays>(pairs.front().pair->copy.dir, pairs.size());
  for (const auto& [pair, dma_plan, may_launch] : pairs) {
    const bool launches = kernels != nullptr && may_launch;
    arrays->add(pair->copy, launches ? plan_array(pair->copy, true) : dma_plan, pair->rows);
  }
  return {.host = make_host_side(arrays, counts),
          .device = make_array_device_side(arrays, kernels, counts)};
}

part make_staged_part(std::vector<staged_pair> pairs, const host_ranges& host, bool kernels,
                      const host_side_maker& make_host_side) {
  const array_copy& first = pairs.front().pair->copy;
  part made{.info = {.dir = first.dir, .work = (pairs.size() - 1) * driver_call_work},
            .host = host};
  bool uses_kernels = false;
  std::size_t short_arrays = 0;
  for (const staged_pair& each : pairs) {
    made.info.work += work_of(each);
    made.pinned = made.pinned || each.pair->host_memory.starts_pinned;
    kernels = kernels && each.pair->device_memory.kernels_reach;
    uses_kernels = uses_kernels || (each.may_launch && plan_array(each.pair->copy, true).by_kernel);
    if (!suits_copy_engine(each.dma_plan.device.bytes())) ++short_arrays;
  }
  made.wants_kernels = kernels && (uses_kernels || worth_a_kernel(short_arrays));
  made.needs_lane = first.pack && made.wants_kernels;
  made.make_sides = std::bind_front(make_array_sides, std::move(pairs), make_host_side);
  return made;
}

}  // namespace

void append_array_parts(std::span<const checked_pair> pairs, const host_ranges& host, bool kernels,
                        std::vector<part>& parts, const host_side_maker& make_host_side) {
  // A launch takes as long as the host's threads need to convert an array of about this size.
  constexpr std::size_t launch_bytes = 32 * KiB;
  std::shared_ptr<direct_pieces> direct;
  std::vector<staged_pair> staged;
  staged.reserve(pairs.size());
  for (const checked_pair& pair : pairs) {
    const array_plan plan = plan_array(pair.copy, false);
    if (needs_no_staging(pair, plan)) {
      if (!direct) direct = std::make_shared<direct_pieces>();
      add_as_pieces(pair, plan, pair.host_memory.kernels_reach && pair.device_memory.kernels_reach,
                    *direct);
    } else {
      const bool is_one_short_run =
          plan.device.bytes() <= launch_bytes && plan.device.merged().rank == 0;
      staged.push_back(
          {.pair = &pair, .dma_plan = plan, .may_launch = pairs.size() == 1 || !is_one_short_run});
    }
  }
  if (direct) {
    parts.push_back(make_direct_part(pairs.front().copy.dir, direct, host.span, kernels));
  }
  if (!staged.empty()) {
    parts.push_back(make_staged_part(std::move(staged), host, kernels, make_host_side));
  }
}

std::span<const checked_pair> independent_prefix(std::span<const checked_pair> pairs) {
  std::map<std::size_t, std::size_t> ends_by_start;
  for (const checked_pair& each : pairs) {
    const array_copy& copy = each.copy;
    const extent written = (copy.dir == direction::upload ? copy.device : copy.host).span;
    const auto above = ends_by_start.lower_bound(written.end());
    if (above != ends_by_start.begin() && std::prev(above)->second > written.offset) break;
    ends_by_start.emplace_hint(above, written.offset, written.end());
  }
  return pairs.first(ends_by_start.size());
}

host_ranges host_ranges_of(const checked_pair& pair) {
  return {.span = pair.copy.host.span, .exact = std::bind_front(covering_ranges, pair.copy.host)};
}

bool needs_no_staging(const checked_pair& pair, const array_plan& dma_plan) {
  constexpr std::size_t long_run_bytes = 4 * KiB;
  if (pair.host_memory.kind == memory_kind::pageable || pair.copy.pack ||
      dma_plan.host_transforms()) {
    return false;
  }
  return is_plain(pair.copy, dma_plan) ||
         std::min(dma_plan.host.item_bytes, dma_plan.device.merged().item_bytes) >= long_run_bytes;
}

bool is_plain(const array_copy& copy, const array_plan& dma_plan) {
  return !copy.by_row && !copy.pack && !dma_plan.host_transforms() && dma_plan.host.rank == 0 &&
         dma_plan.device.merged().rank == 0;
}

}  // namespace headrace::detail

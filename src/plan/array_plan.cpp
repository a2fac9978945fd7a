#include "plan/array_plan.hpp"

#include <algorithm>
#include <cstdlib>
#include <utility>
#include <vector>

namespace headrace::detail {
namespace {

/// The host reorders runs of this length at full speed.
constexpr std::size_t cheap_run_bytes = 256;

/// A complex number moves as two real ones.
dtype real_part(dtype type) {
  if (!is_complex(type)) return type;
  return type == dtype::c64 ? dtype::f32 : dtype::f64;
}

std::size_t distance(std::int64_t stride) {
  return static_cast<std::size_t>(std::abs(stride));
}

enum side : std::size_t { on_host, on_device };

struct shared_axis {
  std::size_t extent = 1;
  std::array<std::int64_t, 2> strides{};
};

/// Sets the plan's two layouts, with the axes in the order that reads `leader` from front to back.
void arrange(array_plan& plan, const array_copy& copy, side leader) {
  std::array grids{
      layout{.first = copy.host.data, .item_bytes = size_of(real_part(copy.host.type))},
      layout{.first = copy.device.data, .item_bytes = size_of(real_part(copy.device.type))}};
  std::array<shared_axis, most_axes> room{};
  std::size_t rank = 0;
  for (std::size_t n = copy.by_row ? 1 : 0; n < copy.device.shape.size(); ++n) {
    shared_axis& next = room[rank++];
    next = {.extent = static_cast<std::size_t>(copy.device.shape[n]),
            .strides = {copy.host.strides[n], copy.device.strides[n]}};
    if (next.strides[leader] >= 0) continue;
    for (const side each : {on_host, on_device}) {
      grids[each].first += (next.extent - 1) * static_cast<std::size_t>(next.strides[each]);
      next.strides[each] = -next.strides[each];
    }
  }
  if (is_complex(copy.host.type)) {
    const auto half = static_cast<std::int64_t>(grids[on_host].item_bytes);
    room[rank++] = {.extent = 2, .strides = {half, half}};
  }
  const std::span axes = std::span(room).first(rank);

  // Subtracting 1 makes a stride of 0 wrap and sort last, where it splits no run of the other axes.
  std::ranges::sort(axes, {}, [leader](const shared_axis& each) {
    return std::pair(distance(each.strides[leader]) - 1, distance(each.strides[1 - leader]) - 1);
  });
  for (const shared_axis& each : axes) {
    grids[on_host].add({.extent = each.extent, .stride = each.strides[on_host]});
    grids[on_device].add({.extent = each.extent, .stride = each.strides[on_device]});
  }
  if (copy.by_row) {
    grids[on_device].add({.extent = static_cast<std::size_t>(copy.device.shape[0]),
                          .stride = copy.device.strides[0]});
  }
  plan.host = grids[on_host].merged();
  plan.device = grids[on_device];
}

bool in_long_runs(const layout& device) {
  const layout runs = device.merged();
  return runs.rank == 0 || suits_copy_engine(runs.item_bytes);
}

/// The narrower type crosses the link. If the sizes are equal, the host converts, to spare a
/// kernel.
void place_conversion(array_plan& plan, const array_copy& copy, bool kernels) {
  const dtype host = real_part(copy.host.type);
  const dtype device = real_part(copy.device.type);
  const bool upload = copy.dir == direction::upload;
  const conversion change{.from = upload ? host : device,
                          .to = upload ? device : host,
                          .scaled = copy.scale != 1 || copy.offset != 0,
                          .scale = copy.scale,
                          .offset = copy.offset};
  const bool on_gpu =
      (kernels && size_of(host) < size_of(device)) || (plan.packed && !is_integer(device));
  plan.on_host = on_gpu ? keeping(host) : change;
  plan.on_device = on_gpu ? change : keeping(device);
}

/// A kernel that converts nothing can move neighbouring elements as one wider word.
void widen_words(array_plan& plan) {
  layout& grid = plan.device;
  for (const dtype wider : {dtype::u16, dtype::u32, dtype::u64}) {
    if (size_of(wider) != 2 * grid.item_bytes) continue;
    std::size_t offsets = grid.first;
    for (std::size_t n = 1; n < grid.rank; ++n) offsets |= distance(grid.axes[n].stride);
    axis& fastest = grid.axes[0];
    if (std::cmp_not_equal(fastest.stride, grid.item_bytes) || fastest.extent % 2 != 0 ||
        offsets % size_of(wider) != 0) {
      return;
    }
    fastest = {.extent = fastest.extent / 2, .stride = 2 * fastest.stride};
    grid.item_bytes = size_of(wider);
    plan.on_device = keeping(wider);
  }
}

}  // namespace

array_plan plan_array(const array_copy& copy, bool kernels) {
  array_plan plan{.swapped = copy.host.swapped, .packed = copy.pack && kernels};
  place_conversion(plan, copy, kernels);
  const bool gpu_computes = plan.packed || plan.on_device.changes_bits();

  arrange(plan, copy, copy.in_host_order ? on_host : on_device);
  if (!kernels) return plan;
  if (!gpu_computes && in_long_runs(plan.device) && plan.host.item_bytes >= cheap_run_bytes) {
    return plan;
  }
  // The host has far less memory bandwidth than the GPU, so it goes in order, and the GPU jumps.
  arrange(plan, copy, on_host);
  plan.by_kernel = gpu_computes || !in_long_runs(plan.device);
  if (plan.by_kernel && !gpu_computes) widen_words(plan);
  return plan;
}

std::size_t host_work(const layout& host, std::size_t bytes) {
  return bytes + (bytes / host.item_bytes * jump_work(host.item_bytes));
}

std::size_t driver_work(const layout& device) {
  const layout runs = device.merged();
  if (runs.rank == 0) return 0;
  constexpr std::size_t row_work = 32;
  const std::size_t rows = runs.bytes() / runs.item_bytes;
  const bool pitched = std::cmp_greater_equal(runs.axes[0].stride, runs.item_bytes);
  // Rows on pageable memory also cost two waits for the stream.
  return small_copy_bytes + (rows * row_work) +
         (rows / (pitched ? runs.axes[0].extent : 1) * driver_call_work);
}

}  // namespace headrace::detail

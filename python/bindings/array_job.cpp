#include "array_job.hpp"

#include <algorithm>
#include <cstdlib>
#include <utility>
#include <vector>

namespace binding {
namespace {

struct joint_axis {
  std::int64_t extent = 1;
  std::int64_t dst_stride = 0;
  std::int64_t src_stride = 0;
};

/// A job or a slice of one. If `rows` is not empty, the first axis is the gathered one.
struct sub_job {
  std::uintptr_t dst = 0;
  std::uintptr_t src = 0;
  std::vector<joint_axis> axes{};
  std::span<const std::int64_t> rows{};
};

/// Merges the job's axes where possible, and puts the axis with the largest host stride first.
sub_job simplified(const array_job& job) {
  std::vector<joint_axis> axes;
  axes.reserve(job.dst.axes.size() + 1);
  for (std::size_t n = 0; n < job.dst.axes.size(); ++n) {
    axes.push_back({.extent = job.dst.axes[n].extent,
                    .dst_stride = job.dst.axes[n].stride,
                    .src_stride = job.src.axes[n].stride});
  }
  if (!job.to.type) {
    axes.push_back({.extent = job.dst.item_bytes, .dst_stride = 1, .src_stride = 1});
  }

  const std::ptrdiff_t fixed = job.rows.empty() ? 0 : 1;
  sub_job whole{.dst = job.dst.address,
                .src = job.src.address,
                .axes = {axes.begin(), axes.begin() + fixed},
                .rows = job.rows};
  axes.erase(axes.begin(), axes.begin() + fixed);
  std::erase_if(axes, [](const joint_axis& each) { return each.extent == 1; });
  std::ranges::sort(axes, std::greater(), [&job](const joint_axis& each) {
    return std::abs(job.dst.device == host && !job.src_is_file ? each.dst_stride : each.src_stride);
  });
  for (joint_axis each : axes) {
    if (std::ssize(whole.axes) > fixed &&
        whole.axes.back().dst_stride == each.dst_stride * each.extent &&
        whole.axes.back().src_stride == each.src_stride * each.extent) {
      each.extent *= whole.axes.back().extent;
      whole.axes.pop_back();
    }
    whole.axes.push_back(each);
  }
  return whole;
}

/// Returns `count` indices of axis `n`, starting at `first`.
sub_job slice_of(sub_job whole, std::size_t n, std::int64_t first, std::int64_t count) {
  joint_axis& along = whole.axes[n];
  along.extent = count;
  whole.dst += static_cast<std::uintptr_t>(first * along.dst_stride);
  if (n == 0 && !whole.rows.empty()) {
    whole.rows =
        whole.rows.subspan(static_cast<std::size_t>(first), static_cast<std::size_t>(count));
    return whole;
  }
  whole.src += static_cast<std::uintptr_t>(first * along.src_stride);
  if (count == 1) whole.axes.erase(whole.axes.begin() + static_cast<std::ptrdiff_t>(n));
  return whole;
}

hr::view view_of(std::uintptr_t address, const element& type,
                 const std::vector<std::int64_t>& shape, const std::vector<std::int64_t>& strides) {
  return {reinterpret_cast<void*>(address), type.type.value_or(hr::dtype::u8), shape,
          hr::byte_strides(strides), type.big_endian ? std::endian::big : std::endian::native};
}

void make_call(const array_job& job, const sub_job& slice, const array_call& call) {
  std::vector<std::int64_t> shape;
  std::vector<std::int64_t> dst_strides;
  std::vector<std::int64_t> src_strides;
  for (const joint_axis& each : slice.axes) {
    shape.push_back(each.extent);
    dst_strides.push_back(each.dst_stride);
    src_strides.push_back(each.src_stride);
  }
  const hr::view dst = view_of(slice.dst, job.to, shape, dst_strides);
  if (!slice.rows.empty()) shape[0] = job.src.axes[0].extent;
  call(dst, view_of(slice.src, job.from, shape, src_strides), slice.rows);
}

// NOLINTNEXTLINE(misc-no-recursion): each level takes an axis away
void divide(const array_job& job, const sub_job& whole, const array_call& call) {
  std::int64_t bytes = job.to.type ? std::max(job.dst.item_bytes, job.src.item_bytes) : 1;
  for (const joint_axis& each : whole.axes) bytes *= each.extent;
  const auto first_free = whole.axes.begin() + (whole.rows.empty() ? 0 : 1);
  auto along = whole.axes.begin();
  std::int64_t step = 1;
  if (whole.axes.size() > hr::dims::most) {
    if (!job.src_is_file) {
      along = std::ranges::min_element(first_free, whole.axes.end(), {}, &joint_axis::extent);
    }
  } else if (bytes > slice_bytes && !whole.axes.empty()) {
    if (along->extent == 1) along = first_free;
    step = std::max<std::int64_t>(1, slice_bytes / (bytes / along->extent));
  } else {
    make_call(job, whole, call);
    return;
  }
  const auto n = static_cast<std::size_t>(along - whole.axes.begin());
  for (std::int64_t first = 0; first < along->extent; first += step) {
    divide(job, slice_of(whole, n, first, std::min(step, along->extent - first)), call);
  }
}

}  // namespace

void for_each_call(const array_job& job, const array_call& call) {
  divide(job, simplified(job), call);
}

}  // namespace binding

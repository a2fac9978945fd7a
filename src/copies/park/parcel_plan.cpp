#include "copies/park/parcel_plan.hpp"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <numeric>
#include <utility>

namespace headrace::detail {
namespace {

/// The share of its size that a parcel of trained weights keeps.
double usual_ratio(dtype type) {
  if (type == dtype::bf16) return 0.72;
  if (type == dtype::f32 || type == dtype::c64) return 0.87;
  return type == dtype::f16 ? 0.90 : 1;
}

}  // namespace

parked_array::parked_array(const checked_array& source)
    : type(source.type), shape(source.shape), bytes(size_of(type)) {
  const std::span order(axes.data(), shape.size());
  std::iota(order.rbegin(), order.rend(), 0);
  // An array that repeats its elements has no order in memory, and is parked in C order.
  const auto repeats = [&](std::size_t n) { return shape[n] > 1 && source.strides[n] == 0; };
  if (std::ranges::none_of(order, repeats)) {
    std::ranges::sort(order, {}, [&](int n) {
      return std::pair(std::abs(source.strides[static_cast<std::size_t>(n)]), -n);
    });
  }
  for (const std::int64_t extent : shape) bytes *= static_cast<std::size_t>(extent);
}

layout parked_array::layout_of(const checked_array& array) const {
  // A complex number is aligned only for its halves.
  const std::size_t halves = is_complex(type) ? 2 : 1;
  layout found{.first = array.data, .item_bytes = size_of(type) / halves};
  found.add({.extent = halves, .stride = static_cast<std::int64_t>(found.item_bytes)});
  for (const std::size_t n : std::span(axes.data(), shape.size())) {
    found.add({.extent = static_cast<std::size_t>(shape[n]), .stride = array.strides[n]});
  }
  return found.merged().rank == 0 ? found.merged() : found;
}

view parked_array::dense_at(std::byte* data) const {
  std::array<std::int64_t, dims::most> strides{};
  auto stride = static_cast<std::int64_t>(size_of(type));
  for (const std::size_t n : std::span(axes.data(), shape.size())) {
    strides[n] = stride;
    stride *= shape[n];
  }
  return {data, type, shape, byte_strides(std::span(strides.data(), shape.size()))};
}

std::size_t parcel_plan::most_bytes() const noexcept {
  return parcel_index_bytes(tiles) + raw_bytes + (parts.size() * cell_bytes);
}

std::vector<parcel_plan> plan_parcels(std::span<const parked_array> arrays) {
  std::size_t tiles = 0;
  for (const parked_array& each : arrays) tiles += divide_up(each.bytes, codec_tile_bytes);
  if (tiles == 0) return {};
  const std::size_t tiles_each = divide_up(tiles, divide_up(tiles, most_parcel_tiles));

  std::vector<parcel_plan> parcels(1);
  std::size_t longest = 0;
  for (std::size_t n = 0; n < arrays.size(); ++n) {
    for (std::size_t offset = 0; offset < arrays[n].bytes;) {
      if (parcels.back().tiles == tiles_each) {
        parcels.emplace_back();
        longest = 0;
      }
      parcel_plan& parcel = parcels.back();
      const std::size_t size =
          std::min(arrays[n].bytes - offset, (tiles_each - parcel.tiles) * codec_tile_bytes);
      parcel.parts.push_back({.array = n, .range = {.offset = offset, .size = size}});
      parcel.tiles += divide_up(size, codec_tile_bytes);
      parcel.raw_bytes += size;
      if (size > longest) parcel.main_type = arrays[n].type;
      longest = std::max(longest, size);
      offset += size;
    }
  }
  return parcels;
}

std::vector<parcel_task> plan_launches(const parcel_plan& parcel, const parcel_task& common,
                                       std::span<const parked_array> arrays,
                                       std::span<const layout> layouts) {
  std::vector<parcel_task> tasks;
  std::size_t tile = 0;
  for (const auto& [index, range] : parcel.parts) {
    const layout& array = layouts[index];
    if (tasks.empty() || array.rank != 0 || tasks.back().strided.rank != 0 ||
        tasks.back().count == parcel_task::most_pieces) {
      tasks.push_back(common);
      tasks.back().strided = array;
    }
    const dtype type = arrays[index].type;
    tasks.back().pieces[tasks.back().count++] = {
        .start = (array.rank == 0 ? array.first : 0) + range.offset,
        .bytes = static_cast<std::uint32_t>(range.size),
        .first_tile = static_cast<std::uint16_t>(tile),
        .has_wide_values = size_of(type) == 4 || type == dtype::c64};
    tile += divide_up(range.size, codec_tile_bytes);
  }
  return tasks;
}

std::size_t size_predictor::class_of(const parcel_plan& parcel) noexcept {
  const std::size_t magnitude = std::bit_width(parcel.raw_bytes);
  return (static_cast<std::size_t>(parcel.main_type) * magnitudes) + magnitude;
}

std::size_t size_predictor::predict(const parcel_plan& parcel) const noexcept {
  constexpr double margin = 1.003;
  const double measured = ratios_[class_of(parcel)];
  const double ratio = measured != 0 ? margin * measured : usual_ratio(parcel.main_type);
  const auto bytes = static_cast<std::size_t>(ratio * static_cast<double>(parcel.most_bytes()));
  return round_up(std::clamp(bytes, parcel_index_bytes(parcel.tiles), parcel.most_bytes()),
                  link_line_bytes);
}

void size_predictor::note(const parcel_plan& parcel, std::size_t packed_bytes) noexcept {
  const double ratio = static_cast<double>(packed_bytes) / static_cast<double>(parcel.most_bytes());
  std::atomic<double>& known = ratios_[class_of(parcel)];
  // Tensors of one size may pack very differently, such as those before and after a ReLU.
  const double before = known;
  known = std::max(ratio, before + ((ratio - before) / 8));
}

}  // namespace headrace::detail

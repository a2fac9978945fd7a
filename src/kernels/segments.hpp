/// The kernel that copies a list of ranges, any of which may be in pinned memory.
///
/// The list travels in the launch's own arguments. It therefore needs no memory that would have to
/// outlive the call, in either direction.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

#include "kernels/cell.hpp"

namespace headrace::detail {

inline constexpr unsigned warp_threads = 32;
inline constexpr unsigned cells_in_flight = 4;  // For each thread.
/// A warp copies one *unit* of a segment at a time, so long and short ones share the work evenly.
inline constexpr unsigned unit_bytes = warp_threads * cells_in_flight * cell_bytes;

struct segment_entry {
  std::uintptr_t dst;
  std::uintptr_t src;
  std::uint32_t bytes;
  std::uint32_t first_unit;  ///< The units of all the segments before it.
};

/// A launch pays for the size of its arguments, so there is a kernel for each of these. A shorter
/// list is a prefix of a longer one.
inline constexpr std::array<std::size_t, 3> segment_capacities{80, 340, 1360};

template <std::size_t Capacity>
struct segment_list {
  std::uint32_t count = 0;
  std::uint32_t units = 0;
  std::size_t bytes = 0;
  bool writes_host = false;
  std::array<segment_entry, Capacity> entries;
};

/// The bytes of its first unit that come before a segment. Units start at a line of the host's
/// side.
constexpr unsigned lead_of(const segment_entry& entry, bool writes_host) {
  return (writes_host ? entry.dst : entry.src) % link_line_bytes;
}

template <std::size_t Capacity>
HEADRACE_PORTABLE segment_entry find_segment(const segment_list<Capacity>& list, unsigned unit) {
  unsigned low = 0;
  for (unsigned high = list.count; high - low > 1;) {
    const unsigned middle = (low + high) / 2;
    if (list.entries[middle].first_unit <= unit) {
      low = middle;
    } else {
      high = middle;
    }
  }
  return list.entries[low];
}

/// One thread's share of a unit. All its loads are under way before its first store.
HEADRACE_PORTABLE void copy_unit(const segment_entry& entry, bool writes_host, unsigned unit,
                                 unsigned lane) {
  const unsigned lead = lead_of(entry, writes_host);
  const auto at = [&](unsigned n) {
    return ((unit - entry.first_unit) * unit_bytes) + (((n * warp_threads) + lane) * cell_bytes);
  };
  const auto part = [&](unsigned n) {
    const auto clip = [start = at(n)](unsigned edge) {
      return edge < start ? 0 : std::min(edge - start, +cell_bytes);
    };
    return cell_part{.begin = clip(lead), .end = clip(lead + entry.bytes)};
  };
  std::array<cell, cells_in_flight> cells;
  HEADRACE_UNROLL
  for (unsigned n = 0; n < cells_in_flight; ++n) {
    if (part(n).begin != part(n).end) cells[n] = load_cell(entry.src - lead + at(n), part(n));
  }
  HEADRACE_UNROLL
  for (unsigned n = 0; n < cells_in_flight; ++n) {
    if (part(n).begin != part(n).end) store_cell(entry.dst - lead + at(n), part(n), cells[n]);
  }
}

template <std::size_t Capacity, class Block>
HEADRACE_PORTABLE void copy_segments(const segment_list<Capacity>& list, const Block& block) {
  const unsigned warps = block.threads / warp_threads;
  block.each([&](unsigned thread) {
    for (unsigned unit = (block.index * warps) + (thread / warp_threads); unit < list.units;
         unit += block.count * warps) {
      copy_unit(find_segment(list, unit), list.writes_host, unit, thread % warp_threads);
    }
  });
}

}  // namespace headrace::detail

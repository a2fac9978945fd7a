#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "base/portable.hpp"

namespace headrace::detail {

/// The most that one GPU thread loads or stores at once. Only such accesses fill the link.
struct alignas(16) cell {
  std::array<std::uint32_t, 4> words;
};
inline constexpr unsigned cell_bytes = sizeof(cell);
/// A warp's access to host memory is one packet on the link for each such line that it touches.
inline constexpr unsigned link_line_bytes = 128;

/// The bytes of a cell that count. No others are touched in memory.
struct cell_part {
  unsigned begin = 0;
  unsigned end = cell_bytes;

  [[nodiscard]] constexpr bool whole() const { return begin == 0 && end == cell_bytes; }
  [[nodiscard]] constexpr bool holds(unsigned byte) const { return byte >= begin && byte < end; }
};

/// Takes any alignment, in the widest accesses that it allows.
HEADRACE_PORTABLE cell load_cell(std::uintptr_t address, cell_part part) {
  if (part.whole() && address % cell_bytes == 0) return load<cell>(address);
  cell value{};
  if ((address | part.begin | part.end) % 4 == 0) {
    HEADRACE_UNROLL
    for (unsigned at = 0; at < cell_bytes; at += 4) {
      if (part.holds(at)) value.words[at / 4] = load<std::uint32_t>(address + at);
    }
  } else {
    HEADRACE_UNROLL
    for (unsigned at = 0; at < cell_bytes; ++at) {
      const std::uint32_t byte = part.holds(at) ? load<std::uint8_t>(address + at) : 0U;
      value.words[at / 4] |= byte << (at % 4 * 8);
    }
  }
  return value;
}

HEADRACE_PORTABLE void store_cell(std::uintptr_t address, cell_part part, const cell& value) {
  if (part.whole() && address % cell_bytes == 0) {
    store(address, value);
  } else if ((address | part.begin | part.end) % 4 == 0) {
    HEADRACE_UNROLL
    for (unsigned at = 0; at < cell_bytes; at += 4) {
      if (part.holds(at)) store(address + at, value.words[at / 4]);
    }
  } else {
    HEADRACE_UNROLL
    for (unsigned at = 0; at < cell_bytes; ++at) {
      const auto byte = static_cast<std::uint8_t>(value.words[at / 4] >> (at % 4 * 8));
      if (part.holds(at)) store(address + at, byte);
    }
  }
}

}  // namespace headrace::detail

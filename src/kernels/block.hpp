/// What the threads of a block do together. A `Block` has an `index`, a number of `threads`, and a
/// function `each` that runs a step on every thread and then waits for all of them.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "kernels/cell.hpp"

namespace headrace::detail {

/// Calls `step` for each number below `count`, on any thread, and waits for all the calls.
template <class Block, class Step>
HEADRACE_PORTABLE void for_each_number(const Block& block, unsigned count, const Step& step) {
  block.each([&](unsigned thread) {
    for (unsigned n = thread; n < count; n += block.threads) step(n);
  });
}

template <class Block>
HEADRACE_PORTABLE void copy_cells(const Block& block, std::uintptr_t dst, std::uintptr_t src,
                                  std::size_t bytes) {
  block.each([&](unsigned thread) {
    const unsigned step = block.threads * cell_bytes;
    for (unsigned at = thread * cell_bytes; at < bytes; at += 2 * step) {
      const bool pair = at + step < bytes;  // Keeps two loads in flight.
      const auto first = load<cell>(src + at);
      const auto second = pair ? load<cell>(src + at + step) : first;
      store(dst + at, first);
      if (pair) store(dst + at + step, second);
    }
  });
}

// The emulated device runs a kernel's threads one after another, so it needs no real atomics.

template <class Number>
HEADRACE_PORTABLE Number fetch_and_add(Number& total, Number value) {
#ifdef __CUDA_ARCH__
  return atomicAdd(&total, value);
#else
  total += value;
  return total - value;
#endif
}

HEADRACE_PORTABLE void keep_minimum(unsigned& least, unsigned value) {
#ifdef __CUDA_ARCH__
  atomicMin(&least, value);
#else
  least = std::min(least, value);
#endif
}

HEADRACE_PORTABLE unsigned count_ones(std::uint32_t bits) {
#ifdef __CUDA_ARCH__
  return __popc(bits);
#else
  return static_cast<unsigned>(__builtin_popcount(bits));
#endif
}

/// The position of the lowest bit that is set. There must be one.
HEADRACE_PORTABLE unsigned lowest_one(std::uint32_t bits) {
  return count_ones(~bits & (bits - 1));
}

/// The prefix sums of up to 256 counts, in shared memory.
struct prefix_sums {
  static constexpr unsigned row = 16;
  static constexpr unsigned most = row * row;

  std::array<unsigned, most> counts;  ///< The caller fills these in before `compute`.
  std::array<unsigned, row + 1> before_row;

  /// Takes the counts from `used` on for 0.
  template <class Block>
  HEADRACE_PORTABLE void compute(const Block& block, unsigned used) {
    for_each_number(block, row, [&](unsigned nth) {
      unsigned sum = 0;
      HEADRACE_UNROLL
      for (unsigned column = 0; column < row; ++column) {
        const unsigned n = (nth * row) + column;
        const unsigned count = n < used ? counts[n] : 0;
        counts[n] = sum;
        sum += count;
      }
      before_row[nth + 1] = sum;
    });
    for_each_number(block, 1, [&](unsigned /*only*/) {
      before_row[0] = 0;
      HEADRACE_UNROLL
      for (unsigned nth = 1; nth < row; ++nth) before_row[nth + 1] += before_row[nth];
    });
  }

  [[nodiscard]] HEADRACE_PORTABLE unsigned total() const { return before_row[row]; }
  /// The sum of the first `n` counts.
  [[nodiscard]] HEADRACE_PORTABLE unsigned before(unsigned n) const {
    return n < most ? before_row[n / row] + counts[n] : total();
  }
};

}  // namespace headrace::detail

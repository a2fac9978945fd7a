#include "plan/sorting.hpp"

#include <algorithm>
#include <bit>
#include <numeric>

#include "base/units.hpp"

namespace headrace::detail {
namespace {

std::size_t bits_in(std::uint64_t word) {
  return static_cast<std::size_t>(64 - std::countl_zero(word));
}

std::uint64_t low_bits(std::uint64_t word, std::size_t bits) {
  return word & ((std::uint64_t{1} << bits) - 1);
}

/// Sorts words by their bits from `begin` to `end`.
void radix_sort(std::vector<std::uint64_t>& words, std::size_t begin, std::size_t end) {
  constexpr std::size_t widest_digit = 11;
  const std::size_t digit_bits = divide_up(end - begin, divide_up(end - begin, widest_digit));
  std::vector<std::uint64_t> sorted(words.size());
  std::vector<std::uint32_t> places(std::size_t{1} << digit_bits);
  for (std::size_t shift = begin; shift < end; shift += digit_bits) {
    std::ranges::fill(places, 0);
    for (const std::uint64_t word : words) ++places[low_bits(word >> shift, digit_bits)];
    std::exclusive_scan(places.begin(), places.end(), places.begin(), 0U);
    for (const std::uint64_t word : words) {
      sorted[places[low_bits(word >> shift, digit_bits)]++] = word;
    }
    words.swap(sorted);
  }
}

}  // namespace

// A comparison sort of 10,000 small pieces would take longer than moving them. So where the bits in
// which the keys differ leave room for a position, the two are sorted as one word, in linear time.
std::vector<std::uint64_t> sorted_order(std::vector<std::uint64_t> keys) {
  if (std::ranges::is_sorted(keys)) {
    std::iota(keys.begin(), keys.end(), std::uint64_t{0});
    return keys;
  }
  const std::uint64_t first = keys.front();
  std::uint64_t lowest = first;
  std::uint64_t highest = first;
  std::uint64_t varying = 0;
  for (const std::uint64_t key : keys) {
    lowest = std::min(lowest, key);
    highest = std::max(highest, key);
    varying |= key ^ first;
  }
  const auto same_bits = static_cast<std::size_t>(std::countr_zero(varying));
  const std::size_t key_bits = bits_in((highest - lowest) >> same_bits);
  const std::size_t position_bits = bits_in(keys.size());

  if (keys.size() < 128 || position_bits > 32 || key_bits + position_bits > 64) {
    std::vector<std::uint64_t> order(keys.size());
    std::iota(order.begin(), order.end(), std::uint64_t{0});
    std::ranges::sort(order, {}, [&keys](std::uint64_t n) { return std::pair(keys[n], n); });
    return order;
  }
  std::uint64_t position = 0;
  for (std::uint64_t& key : keys) {
    key = (((key - lowest) >> same_bits) << position_bits) | position++;
  }
  radix_sort(keys, position_bits, position_bits + key_bits);
  for (std::uint64_t& key : keys) key = low_bits(key, position_bits);
  return keys;
}

}  // namespace headrace::detail

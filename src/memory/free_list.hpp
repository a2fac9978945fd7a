#pragma once

#include <cstddef>
#include <iterator>
#include <map>
#include <optional>
#include <set>
#include <utility>

#include "base/units.hpp"

namespace headrace::detail {

/// The free ranges of an allocator that takes the smallest one that fits.
class free_list {
 public:
  /// Takes `bytes` from the front of a range, and returns their offset.
  std::optional<std::size_t> take(std::size_t bytes) {
    const auto best = by_size_.lower_bound({bytes, 0});
    if (best == by_size_.end()) return {};
    const auto [size, offset] = *best;
    if (size != bytes) insert({.offset = offset + bytes, .size = size - bytes});
    remove({.offset = offset, .size = size});
    return offset;
  }

  /// Adds a range, and merges it with its neighbours within `bounds`.
  void add(extent range, extent bounds) {
    const auto next = by_offset_.lower_bound(range.offset);
    extent before{};
    extent after{};
    if (range.offset != bounds.offset && next != by_offset_.begin()) {
      const auto [offset, size] = *std::prev(next);
      if (offset + size == range.offset) before = {.offset = offset, .size = size};
    }
    if (range.end() != bounds.end() && next != by_offset_.end() && next->first == range.end()) {
      after = {.offset = next->first, .size = next->second};
    }
    remove(before);
    remove(after);
    insert(enclosing(enclosing(before, range), after));
  }

  /// Removes one whole free range. It ignores an empty one.
  void remove(extent range) noexcept {
    if (by_size_.erase({range.size, range.offset}) != 0) by_offset_.erase(range.offset);
  }

 private:
  void insert(extent range) {
    by_offset_.emplace(range.offset, range.size);
    by_size_.emplace(range.size, range.offset);
  }

  std::map<std::size_t, std::size_t> by_offset_;
  std::set<std::pair<std::size_t, std::size_t>> by_size_;
};

}  // namespace headrace::detail

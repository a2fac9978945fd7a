/// A copy between two arrays of any rank and size, as calls that Headrace takes.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>

#include <headrace/view.hpp>

#include "array.hpp"

namespace binding {

namespace hr = headrace;

/// No call moves more, so that Ctrl-C is heard between them. Each costs a ramp of some 0.2 ms.
inline constexpr std::int64_t slice_bytes = std::int64_t{512} * 1024 * 1024;

struct element {
  std::optional<hr::dtype> type{};  ///< Empty for bytes that Headrace only moves.
  bool big_endian = false;

  friend bool operator==(const element&, const element&) = default;
};

struct array_job {
  array dst;
  array src;
  element to;
  element from;
  double scale = 1;
  /// If not empty, it picks the rows of `src`, and is in range.
  std::span<const std::int64_t> rows{};
};

using array_call = std::function<void(const hr::view& dst, const hr::view& src,
                                      std::span<const std::int64_t> rows)>;

/// The job is not empty, and its shapes agree.
void for_each_call(const array_job& job, const array_call& call);

}  // namespace binding

/// Splits a copy between two arrays of any rank and size into calls that the library accepts.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>

#include <headrace/view.hpp>

#include "array.hpp"

namespace binding {

namespace hr = headrace;

/// The most bytes in one call, so that Ctrl-C is noticed between calls. Each call costs about 0.2
/// ms to reach full speed.
inline constexpr std::int64_t slice_bytes = std::int64_t{512} * 1024 * 1024;

/// The type and byte order of an array's elements.
struct element {
  std::optional<hr::dtype> type{};  ///< Empty for a type that the library only moves as bytes.
  bool big_endian = false;

  friend bool operator==(const element&, const element&) = default;
};

struct array_job {
  array dst;
  array src;
  element to;
  element from;
  double scale = 1;
  /// If not empty, the rows of `src` to gather. The caller has checked that they are in range.
  std::span<const std::int64_t> rows{};
  bool src_is_file = false;  ///< `src` is dense, and each slice of it must be one run in C order.
};

using array_call = std::function<void(const hr::view& dst, const hr::view& src,
                                      std::span<const std::int64_t> rows)>;

/// Calls `call` for each slice of `job`. The job must not be empty, and its shapes must agree.
void for_each_call(const array_job& job, const array_call& call);

}  // namespace binding

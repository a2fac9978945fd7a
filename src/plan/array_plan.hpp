/// Decides in what order and type an array crosses the link, and so whether the host or the GPU
/// reorders and converts it.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include <headrace/view.hpp>

#include "base/layout.hpp"
#include "base/number.hpp"
#include "plan/checked_array.hpp"
#include "plan/route.hpp"

namespace headrace::detail {

/// A copy that has passed its checks, and is not empty.
struct array_copy {
  direction dir = direction::upload;
  checked_array host{};
  checked_array device{};
  bool by_row = false;  ///< The host's first index comes from a list.
  bool pack = false;
  double scale = 1;
  double offset = 0;
  bool in_host_order = false;  ///< The host's side is a file, and so must go from front to back.
};

struct array_plan {
  layout host{};    ///< With the longest possible items. For `by_row`, one row.
  layout device{};  ///< Its items are single elements.
  /// At most one of these conversions changes any bits. The type between them crosses the link.
  conversion on_host{};
  conversion on_device{};
  bool swapped = false;
  bool packed = false;
  bool by_kernel = false;

  [[nodiscard]] bool host_transforms() const { return swapped || on_host.changes_bits(); }
};

array_plan plan_array(const array_copy& copy, bool kernels);

/// The host's work for `bytes` of a layout. `route.hpp` defines work.
std::size_t host_work(const layout& host, std::size_t bytes);

/// The driver's work for a layout on the GPU, beyond moving its bytes.
std::size_t driver_work(const layout& device);

}  // namespace headrace::detail

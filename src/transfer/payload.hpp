#pragma once

#include <cstddef>
#include <span>

#include "base/units.hpp"
#include "device/driver.hpp"

namespace headrace::detail {

/// How slots are filled on one side of the link and emptied on the other. This is all that the
/// staging loop knows of a copy's shape. `part` counts the bytes that cross the link, and `staged`
/// is where that part lies in the ring. A worker may destroy it, so it owns nothing of the
/// driver's.
class payload {
 public:
  virtual ~payload() = default;

  [[nodiscard]] virtual std::size_t bytes() const noexcept = 0;

  /// Moves a piece between the ring and the user's memory. Many threads call it at once, in any
  /// order. It may not wait or call the driver, and it fences any non-temporal stores.
  virtual void move_on_host(extent part, std::byte* staged) const noexcept = 0;

  /// Queues the move of a chunk between the ring and the GPU. Called in order, by one thread.
  virtual void move_on_device(extent part, std::byte* staged, stream_handle stream) const = 0;

  /// Host memory that will be written front to back and has yet to be faulted in, if any.
  [[nodiscard]] virtual std::span<std::byte> untouched() const noexcept { return {}; }
};

}  // namespace headrace::detail

/// The two halves of a staged copy. They are all that the ring knows about a kind of copy.
///
/// Both sides see the data as one sequence of *staged bytes*, in the order and the format in which
/// it crosses the link. A `range` is part of that sequence. It starts at a multiple of 16 KiB,
/// unless `unchanged_at` has returned memory for the bytes before it.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <system_error>

#include "base/cursors.hpp"
#include "base/fail.hpp"
#include "base/store_to.hpp"
#include "driver/driver.hpp"

namespace headrace::detail {

/// A position in staging memory.
struct staged_at {
  std::byte* on_host = nullptr;
  std::byte* on_device = nullptr;  ///< The address for kernels. Null if the memory is not pinned.
};

struct host_traits {
  std::size_t bytes = 0;       ///< The size of the staged data.
  std::size_t padding = 0;     ///< How many of those bytes hold no data.
  std::size_t work = bytes;    ///< The size of a plain copy that would keep the CPUs as busy.
  bool random_access = false;  ///< It reads short rows from a list, so threads wait for memory.
  /// Host memory that will be written front to back, and has yet to be faulted in. It lasts as long
  /// as the side.
  std::span<const run> untouched{};
  bool may_block = false;  ///< `move` may wait for a disk, and so needs threads of its own.
  /// If set, a side that may block wants this many threads, however many cores there are.
  std::optional<int> threads{};
  bool reads_disk = false;  ///< Some of an upload is not cached, so long ranges are faster.
};

/// Moves data between the user's host memory and staging memory. A worker may be the one to destroy
/// it, so it must own nothing of the driver's.
class host_side {
 public:
  virtual ~host_side() = default;

  [[nodiscard]] virtual host_traits traits() const noexcept = 0;

  /// Fills `staged` with a range of an upload, or empties that range of a download. Many threads
  /// call it at once, in any order, and each calls `fence_stores` afterwards. It must not call the
  /// driver, and may wait only if `may_block` is set. An error ends the copy.
  virtual std::error_code move(extent range, std::byte* staged, store_to target) const noexcept = 0;

  /// The user's memory that holds the staged bytes from `offset` on, as far as it is contiguous and
  /// unchanged; perhaps none. The route `heap` passes such memory to the driver without a copy.
  [[nodiscard]] virtual std::span<std::byte> unchanged_at(std::size_t /*offset*/) const noexcept {
    return {};
  }

  /// Throws for an error that `move` has returned.
  [[noreturn]] virtual void fail_with(std::error_code error) const {
    fail(errc::device_failure, "moving the data on the host failed: ", error.message());
  }
};

/// Moves data between staging memory and the GPU. It lasts only as long as the call.
class device_side {
 public:
  virtual ~device_side() = default;

  /// Queues the move of a range. One thread calls it, for one range after the other. If `staged` is
  /// not pinned, the call must be as synchronous as the driver's `copy`.
  virtual void enqueue(extent range, staged_at staged, stream_handle stream) const = 0;
};

struct side_pair {
  std::unique_ptr<const host_side> host;  ///< Null for a part that the GPU reaches in place.
  std::unique_ptr<const device_side> device;
};

}  // namespace headrace::detail

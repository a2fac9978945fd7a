/// Moves arrays from the GPU to the host and back, faster than the link. The GPU packs them without
/// loss, so fewer bytes cross, and no CPU touches them.
#pragma once

#include <headrace/export.hpp>
#include <headrace/stream.hpp>
#include <headrace/view.hpp>

#include <cstddef>
#include <memory>
#include <optional>
#include <span>

namespace headrace {

namespace detail {
struct parked_data;
}

/// The values of some arrays, in pinned host memory and in a format that is private to the process.
/// Copies of this object share those values. Any thread may use it at any time, and destroying it
/// never waits: the memory is freed once the queued work is done with it.
class HEADRACE_API parked {
 public:
  /// Holds no arrays.
  parked() noexcept = default;
  /// For Headrace's own use.
  explicit parked(std::shared_ptr<detail::parked_data> data) noexcept;

  /// Writes the values to GPU memory in stream order, and returns early. The stream may be any
  /// stream of the GPU that holds `dst`. Each destination needs the type and the shape of its
  /// source, but may have other strides. The destinations must not overlap.
  void fetch(const view& dst, stream_ref stream = {}) const;
  void fetch(std::span<const view> dst, stream_ref stream = {}) const;

  /// Whether the values have reached the host. `fetch` does not have to wait for that.
  [[nodiscard]] bool ready() const;
  void wait() const;

  /// The size of the arrays.
  [[nodiscard]] std::size_t bytes() const noexcept;
  /// Their size on the host. This waits until they are there.
  [[nodiscard]] std::size_t packed_bytes() const;

 private:
  std::shared_ptr<detail::parked_data> data_;
};

/// Reads arrays of one GPU in stream order, and returns early. Later work on `stream` may overwrite
/// or free them. If the host has no room, this throws `out_of_memory`, and has read nothing.
[[nodiscard]] HEADRACE_API parked park(const view& src, stream_ref stream = {});
[[nodiscard]] HEADRACE_API parked park(std::span<const view> src, stream_ref stream = {});

/// Frees the pinned memory and the GPU's scratch memory that earlier parks have left for reuse.
/// Like `cudaFree`, it waits for the GPU's queued work. `device` defaults to the current GPU.
HEADRACE_API void empty_cache(std::optional<int> device = {});

}  // namespace headrace

#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "driver/handles.hpp"

namespace headrace::detail {

using shared_event = std::shared_ptr<CUevent_st>;

/// An event behind the work that is queued on `stream` so far.
shared_event record_event(const context_scope& scope, stream_handle stream);

/// Carries the parcels of one of the program's streams across the link. The kernels run on that
/// stream, and the DMAs on the channel's own, so the two overlap. They meet in a ring of scratch
/// memory on the GPU. Only one thread at a time may use a channel.
class channel {
 public:
  static constexpr std::size_t scratch_bytes = 128 * MiB;

  /// `scope` must be of a primary context.
  explicit channel(const context_scope& scope);
  channel(const channel&) = delete;
  channel& operator=(const channel&) = delete;
  /// Does not wait: the scratch memory is freed behind the queued work.
  ~channel();

  [[nodiscard]] stream_handle stream() const noexcept { return stream_.get(); }
  /// For `parcel_task::progress`.
  [[nodiscard]] unsigned long long* progress() const noexcept;

  /// Takes scratch memory for one parcel. `writer` waits until the earlier parcels there are gone.
  std::byte* begin_parcel(std::size_t bytes, stream_handle writer);
  /// Says that the memory from `begin_parcel` is free again after this event.
  void end_parcel(shared_event done);

  [[nodiscard]] bool idle() const;

 private:
  struct use {
    extent range;
    shared_event done;
  };

  context owner_;
  owned_stream stream_;
  std::byte* scratch_ = nullptr;
  std::vector<use> uses_;  // Their ranges do not overlap.
  extent latest_{};
};

}  // namespace headrace::detail

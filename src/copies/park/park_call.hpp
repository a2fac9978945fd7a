#pragma once

#include <memory>
#include <span>
#include <vector>

#include "copies/park/parking_lot.hpp"
#include "engine/engine_core.hpp"

namespace headrace::detail {

/// Queues the work of one `park` or `fetch` whose arguments have passed their checks. Every stream
/// wait is for an event that is recorded already, so the deadlock rule holds.
class park_call {
 public:
  /// `arrays` are the sources or the destinations on `gpu`, as they were given and as checked.
  park_call(int gpu, stream_ref stream, std::span<const view> arrays,
            std::span<const checked_array> checked);

  std::shared_ptr<parked_data> park();
  void fetch(const std::shared_ptr<parked_data>& data);

 private:
  void pack(parked_data& data, const parcel& next);
  /// Returns the last event of the parcel's work.
  shared_event unpack(const parked_data& data, const parcel& next, bool has_arrived);
  /// Runs `queue`, which returns the last event of its work, and enters that work in the lot.
  template <class Queue>
  void run(const std::shared_ptr<parked_data>& data, const Queue& queue);
  void copy_unpacked(const parked_data& data, direction dir);
  /// Makes later work on `waiting` follow the work that is queued on `first` so far.
  void order(stream_handle first, stream_handle waiting);

  stream_handle stream_;
  std::span<const view> arrays_;
  std::span<const checked_array> checked_;
  context_scope scope_;
  std::shared_ptr<parking_lot> lot_;
  engine_core& engine_;
  const kernel_set* kernels_ = nullptr;
  std::vector<layout> layouts_;
  channel_pool::lease channel_;
  transfer unpacked_copy_;
};

}  // namespace headrace::detail

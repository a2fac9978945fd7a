/// Waiting for a stream on the host. All of these need the stream's context entered.
#pragma once

#include "device/handles.hpp"

namespace headrace::detail {

/// Whether work queued now would start. An event says so, and `idle` may not: an empty blocking
/// stream is idle even while its next command would have to wait for the legacy stream.
inline bool has_turn(void* event, stream_handle stream) {
  the_driver().record(event, stream);
  return the_driver().reached(event);
}

/// Waits until it would.
inline void await_turn(const context& where, stream_handle stream) {
  const owned_handle turn = make_event(where);
  the_driver().record(turn.get(), stream);
  the_driver().await(turn.get());
}

/// Runs driver calls that leave work on host memory in the stream. If one fails, the caller has
/// nothing to wait on and may free that memory, so we wait first.
template <class Calls>
void draining_on_error(stream_handle stream, const Calls& calls) {
  try {
    calls();
  } catch (...) {
    the_driver().synchronize(stream);
    throw;
  }
}

}  // namespace headrace::detail

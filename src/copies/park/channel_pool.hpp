#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <memory>
#include <mutex>

#include "copies/park/channel.hpp"

namespace headrace::detail {

/// Gives each stream a channel of its own, so that a stalled stream stalls no other. A stream takes
/// over an idle channel before it gets a new one. Any thread may call any function.
class channel_pool {
 public:
  using clock = std::chrono::steady_clock;

  /// The use of a channel for one call. It is empty if all are busy, or the GPU has no room.
  class lease {
   public:
    explicit operator bool() const noexcept { return held_ != nullptr && *held_ != nullptr; }
    channel* operator->() const noexcept { return held_->get(); }
    /// Call after an error, which may have left the channel in any state.
    void discard() noexcept { held_->reset(); }

   private:
    friend channel_pool;

    std::unique_lock<std::mutex> lock_;
    std::unique_ptr<channel>* held_ = nullptr;
  };

  /// `scope` must be of a primary context.
  lease acquire(const context_scope& scope, stream_handle stream);

  /// Frees the idle channels that were last used before `time`. Returns whether others remain.
  bool release_unused(clock::time_point time);

 private:
  struct place {
    std::mutex mutex;
    std::unique_ptr<channel> held;
    std::uint64_t stream_id = 0;
    std::atomic<clock::time_point> last_used{clock::time_point{}};
  };

  std::array<place, 4> places_;
};

}  // namespace headrace::detail

#pragma once

#include <atomic>
#include <cstdint>
#include <optional>

#include "os/futex.hpp"
#include "threads/polling.hpp"

namespace headrace::detail {

/// Lets threads sleep until a condition holds, without a lock. Call `notify` after each write that
/// may make it true, which must be sequentially consistent. With no sleeper, that costs one read.
class event_count {
 public:
  void notify() noexcept {
    std::uint32_t seen = state_;
    if ((seen & asleep) != 0 && state_.compare_exchange_strong(seen, seen + 1)) {
      wake_sleepers(state_, all_sleepers);
    }
  }

  /// Sleeps once, unless `condition` holds. May return before the condition holds.
  template <class Condition>
  void sleep_unless(const Condition& condition, std::optional<backoff::duration> limit = {}) {
    const std::uint32_t seen = state_.fetch_or(asleep) | asleep;
    if (!condition()) sleep_on(state_, seen, all_sleepers, limit);
  }

  /// Polls `condition` for `spin` and then sleeps, over and over, until it holds.
  template <class Condition>
  void await(const Condition& condition, backoff::duration spin) {
    for (backoff wait; !condition();) {
      if (!wait.pause({.spin = spin})) continue;
      sleep_unless(condition);
      wait.reset();
    }
  }

 private:
  static constexpr std::uint32_t asleep = 1;  // The other bits count notifications.

  std::atomic<std::uint32_t> state_{0};
};

}  // namespace headrace::detail

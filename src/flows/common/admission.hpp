#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>

#include "threads/event_count.hpp"

namespace headrace::detail {

/// Limits the unfinished jobs or items, without a lock. Each one calls `enter`, `free_capacity` and
/// `leave`, in that order. Its end is reported between the last two, so that whoever hears of the
/// end can submit again at once, and `await_empty` still waits for the report.
class admission {
 public:
  explicit admission(std::size_t capacity) noexcept : capacity_(capacity) {}

  /// Returns how many entered, which without `block` may be none.
  std::size_t enter(std::size_t wanted, bool block) noexcept {
    std::size_t admitted = try_enter(wanted);
    if (admitted == 0 && block) {
      capacity_freed_.await([&] { return admitted != 0 || (admitted = try_enter(wanted)) != 0; },
                            spin);
    }
    return admitted;
  }
  /// Enters even beyond the capacity, since a callback that blocked would wait for itself.
  void enter_from_callback() noexcept { ++entered_; }

  void free_capacity(std::size_t count) noexcept {
    freed_ += count;
    capacity_freed_.notify();
  }
  void leave(std::size_t count) noexcept {
    const std::uint64_t left = left_ += count;
    if (left == entered()) emptied_.notify();
  }

  [[nodiscard]] std::uint64_t entered() const noexcept { return entered_; }
  [[nodiscard]] std::uint64_t left() const noexcept { return left_; }
  [[nodiscard]] std::uint64_t unfinished() const noexcept {
    const std::uint64_t left = left_;
    return entered() - left;
  }
  [[nodiscard]] bool empty() const noexcept { return unfinished() == 0; }
  void await_empty() noexcept {
    emptied_.await([this] { return empty(); }, spin);
  }

 private:
  static constexpr backoff::duration spin = std::chrono::microseconds(50);

  std::size_t try_enter(std::size_t wanted) noexcept {
    for (;;) {
      const std::uint64_t limit = freed_ + capacity_;
      for (std::uint64_t seen = entered_; seen < limit;) {
        const std::size_t count = std::min<std::uint64_t>(wanted, limit - seen);
        if (entered_.compare_exchange_weak(seen, seen + count)) return count;
      }
      if (freed_ + capacity_ == limit) return 0;
    }
  }

  std::size_t capacity_;
  alignas(128) std::atomic<std::uint64_t> entered_{0};
  alignas(128) std::atomic<std::uint64_t> freed_{0};
  alignas(128) std::atomic<std::uint64_t> left_{0};
  event_count capacity_freed_;
  event_count emptied_;
};

}  // namespace headrace::detail

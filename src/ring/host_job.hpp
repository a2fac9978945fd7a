#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <system_error>

#include "memory/prefaulter.hpp"
#include "plan/staging_plan.hpp"
#include "ring/ring.hpp"
#include "threads/worker_pool.hpp"

namespace headrace::detail {

/// The host's half of one staged copy. Threads move the tiles that the device cursor allows, and
/// advance the host cursor. Reaching the end takes no driver call and no particular thread.
class host_job final : public task {
 public:
  host_job(std::unique_ptr<const host_side> side, const staging_plan& plan, const ring& memory,
           slot_range range, std::function<void()> on_finished);

  /// Moves one tile, or faults one block of the destination in.
  bool step() noexcept override;
  [[nodiscard]] bool blocks_caller() const noexcept override { return !range_.gated(); }
  [[nodiscard]] int callers_cpu() const noexcept override { return callers_cpu_; }
  /// The caller of a blocking copy calls this whenever it may have moved to another CPU.
  void note_callers_cpu() noexcept;

  /// Skips the tiles that no thread has started. The host cursor still goes to the end, without
  /// waiting for the GPU, and so releases every stream wait.
  void abandon() noexcept { abandoned_ = true; }

  /// Once this is true, the job does not touch the user's memory again.
  [[nodiscard]] bool finished() const noexcept { return reached(range_.end); }
  [[nodiscard]] bool reached(std::uint64_t slot) const noexcept {
    return ring_.host.value() >= slot;
  }
  /// Whether threads have claimed tiles that the host cursor has yet to pass.
  [[nodiscard]] bool tiles_in_progress() const noexcept;

  // Unlike the functions above, the following ones may be called when the lane is gone.

  [[nodiscard]] std::size_t unclaimed_bytes() const noexcept {
    return bytes_ - std::min(bytes_, next_offset_.load(std::memory_order_relaxed));
  }
  /// Throws if a tile has failed or was skipped.
  void throw_if_incomplete() const;

  [[nodiscard]] std::size_t bytes() const noexcept { return bytes_; }
  [[nodiscard]] const staging_plan& plan() const noexcept { return plan_; }
  [[nodiscard]] const slot_range& range() const noexcept { return range_; }

 private:
  std::optional<extent> claim_tile(bool skip) noexcept;
  bool move_tile() noexcept;
  void move(extent tile) noexcept;
  void note_error(std::error_code error) noexcept;
  [[nodiscard]] bool may_move(std::size_t offset, bool skip) const noexcept;
  [[nodiscard]] bool slot_complete(std::uint64_t slot) const noexcept;
  void advance_cursor() noexcept;

  std::unique_ptr<const host_side> side_;
  staging_plan plan_;
  ring ring_;
  slot_range range_;
  std::size_t bytes_;
  prefaulter faults_;
  std::size_t widening_;  // Untouched bytes of the destination for each staged byte.
  std::function<void()> on_finished_;
  std::atomic<bool> abandoned_{false};
  std::atomic<bool> incomplete_{false};
  std::atomic<bool> exhausted_{false};  // All tiles are claimed, so `next_offset_` stops rising.
  std::atomic<int> callers_cpu_{-1};
  mutable spin_mutex error_mutex_;
  std::error_code first_error_;

  // Padding gives the busy counters cache lines of their own. Alignment would do that too, but an
  // over-aligned object misses the allocator's fast path.
  [[maybe_unused]] std::array<std::byte, 56> gap_before_{};
  std::atomic<std::size_t> next_offset_{0};
  [[maybe_unused]] std::array<std::byte, 56> gap_after_{};
  /// The bytes moved through each slot of the ring, summed over all laps. The sums may wrap.
  std::array<std::atomic<std::uint32_t>, ring::most_slots> moved_{};
};

}  // namespace headrace::detail

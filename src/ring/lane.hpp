#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <memory>
#include <vector>

#include "memory/pinned_block.hpp"
#include "ring/host_job.hpp"
#include "threads/worker_pool.hpp"

namespace headrace::detail {

/// A ring of pinned memory, and the copies that are going through it. They all come from one
/// stream, and so have one order. Unless a function says otherwise, only the thread that holds the
/// lane's lease may call it.
class lane {
 public:
  explicit lane(std::size_t bytes) noexcept : bytes_(bytes) {}
  lane(const lane&) = delete;
  lane& operator=(const lane&) = delete;
  ~lane();

  /// Allocates and pins the ring, or pins it again after the GPU was reset.
  void prepare(const context_scope& scope, const placement& place, worker_pool& workers);
  [[nodiscard]] bool prepared_for(const context& ctx) const noexcept {
    return block_ && owner_.id == ctx.id;
  }

  /// Gives a copy its slots, and hands its host side to the workers. An asynchronous copy is
  /// `gated`.
  std::shared_ptr<host_job> start(std::unique_ptr<const host_side> side, const staging_plan& plan,
                                  bool gated);

  /// For when the GPU has stopped during `failed`. Abandons every copy, and keeps the lane out of
  /// use until the GPU is reset; if that reset has come already, it does nothing. Any thread may
  /// call it.
  void mark_broken(const host_job& failed) noexcept;
  [[nodiscard]] bool broken() const noexcept { return broken_; }

  /// The last value that the stream was told to write to the device cursor. A short blocking upload
  /// does not report the end of its slots. It records `last_use` instead, which costs far less.
  [[nodiscard]] std::uint64_t reported() const noexcept { return reported_; }
  void note_report(std::uint64_t slot) noexcept { reported_ = slot; }
  /// Moves the device cursor to the end. The stream must be known to be past every copy.
  void catch_up() noexcept { ring_.device.value() = reported_ = end_; }

  /// Whether the cursors show that all copies are done, so that another stream may use the lane.
  [[nodiscard]] bool idle() const noexcept { return reported_ == end_ && seems_idle(); }
  /// Like `idle`, but it ignores uploads that were not reported.
  [[nodiscard]] bool seems_idle() const noexcept {
    return ring_.host.value() >= end_ && ring_.device.value() >= reported_;
  }
  /// Like `idle`, but it asks the driver about unreported uploads. Needs the context entered.
  bool confirm_idle();

  [[nodiscard]] std::size_t bytes() const noexcept { return bytes_; }
  [[nodiscard]] const ring& memory() const noexcept { return ring_; }
  /// The event to record behind a blocking upload, whose DMAs may outlast the call.
  [[nodiscard]] event_handle last_use() const noexcept { return last_use_.get(); }

 private:
  void abandon_jobs() noexcept;
  void post_oldest_job() noexcept;

  std::size_t bytes_;
  context owner_{};
  std::unique_ptr<pinned_block> block_;
  owned_event last_use_;
  ring ring_{};
  std::uint64_t end_ = 0;  // Of the latest copy's slots.
  std::uint64_t reported_ = 0;
  worker_pool* workers_ = nullptr;
  std::atomic<bool> broken_{false};

  spin_mutex mutex_;  // Workers take it, so it is never held across a driver call.
  std::deque<std::shared_ptr<host_job>> jobs_;
  worker_pool* front_posted_to_ = nullptr;
  std::uint64_t prepared_at_ = 0;  // Slots before this belong to an earlier context.

  std::vector<int> cpus_;
  // A job that may wait for a disk runs on these, and so holds up only the later copies of its own
  // stream. They are last, so that they stop before the ring goes.
  worker_pool blocking_workers_{0, {}, 1};
};

}  // namespace headrace::detail

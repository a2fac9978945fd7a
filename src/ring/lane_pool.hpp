#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>

#include "ring/lane.hpp"

namespace headrace::detail {

/// An engine's lanes and the workers that serve them. Both are created on first use.
class lane_pool {
  struct entry;
  struct give_back {
    lane_pool* pool;
    entry* leased;
    void operator()(lane* /*lane*/) const noexcept;
  };

 public:
  /// The right to queue a copy on a lane. The copy goes on after the lease has ended.
  using lease = std::unique_ptr<lane, give_back>;

  enum class growth {
    /// Only once the copies that found no lane have cost as much as adding one does.
    if_worthwhile,
    /// Whatever the copy's size, because it cannot do without a lane, or without workers.
    always,
  };

  struct demand {
    stream_handle stream = nullptr;  ///< Null to prepare a lane with no copy in mind.
    std::size_t bytes = 0;
    growth may_grow = growth::if_worthwhile;  ///< When a further lane may be pinned for the copy.
  };

  lane_pool(std::size_t budget_bytes, int workers, placement place);

  /// Never waits for another stream. The lease is empty if no lane is to be had right now.
  lease acquire(const context_scope& scope, const demand& wanted);

  struct return_permit {
    lane_pool* pool = nullptr;
    void operator()(worker_pool* /*workers*/) const noexcept { --pool->permits_; }
  };
  /// The right to post one task of a flow to the workers. Empty if too many are in use.
  using task_permit = std::unique_ptr<worker_pool, return_permit>;
  task_permit acquire_task_permit();

  /// Whether a lane exists, so that asking again soon may succeed.
  [[nodiscard]] bool warm() const noexcept { return pinned_bytes_ != 0; }
  void prewake_workers() noexcept {
    if (warm()) workers_->prewake();  // NOLINT(*-unchecked-optional-access): a lane needs them
  }
  [[nodiscard]] std::size_t pinned_bytes() const noexcept { return pinned_bytes_; }

 private:
  struct entry {
    explicit entry(std::size_t bytes) noexcept : staging(bytes) {}

    lane staging;
    bool leased = false;
    bool counted = false;         // In `pinned_bytes_`. Only the lease's holder uses this.
    std::uint64_t stream_id = 0;  // The stream of the lane's latest copy.
    std::chrono::steady_clock::time_point refused_until{};
  };

  /// Lanes before `first_free` are known to be busy with other streams.
  std::optional<std::size_t> choose(const context& ctx, std::uint64_t stream_id,
                                    const demand& wanted, std::size_t first_free) noexcept;
  bool prepare(entry& chosen, const context& owner);
  worker_pool& started_workers();

  static constexpr std::size_t most_permits = 12;

  placement place_;
  int worker_count_;
  std::atomic<std::size_t> pinned_bytes_{0};
  std::atomic<std::size_t> permits_{0};

  spin_mutex mutex_;
  std::deque<entry> entries_;
  std::size_t ever_leased_ = 0;   // No lane from here on has been touched.
  std::size_t missed_bytes_ = 0;  // Copied without a lane since the last lane was added.

  std::mutex starting_;
  std::optional<worker_pool> workers_;  // Last, so that the workers stop before the lanes go.
};

}  // namespace headrace::detail

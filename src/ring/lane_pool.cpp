#include "ring/lane_pool.hpp"

#include <algorithm>
#include <utility>

#include <headrace/error.hpp>

namespace headrace::detail {

void lane_pool::give_back::operator()(lane* /*lane*/) const noexcept {
  const std::scoped_lock lock(pool->mutex_);
  leased->leased = false;
}

lane_pool::lane_pool(std::size_t budget_bytes, int workers, placement place)
    : place_(std::move(place)), worker_count_(workers) {
  for (const std::size_t bytes : lane_sizes(budget_bytes)) entries_.emplace_back(bytes);
}

lane_pool::lease lane_pool::acquire(const context_scope& scope, const demand& wanted) {
  const std::uint64_t stream_id =
      wanted.stream != nullptr ? the_driver().stream_id(wanted.stream) : 0;
  const bool urgent = wanted.may_grow == growth::always;
  const context owner = lasting_context(scope.ctx());
  std::size_t first_free = 0;
  while (const auto index = choose(owner, stream_id, wanted, first_free)) {
    entry& chosen = entries_[*index];
    lease held(&chosen.staging, {.pool = this, .leased = &chosen});
    if (!held->prepared_for(owner)) {
      if (!prepare(chosen, owner)) {
        if (urgent) continue;  // The system may still allow a smaller lane.
        break;
      }
    } else if (chosen.stream_id != stream_id && !held->confirm_idle()) {
      first_free = *index + 1;
      continue;
    } else if (wanted.bytes > held->bytes() && !held->idle() && held->confirm_idle()) {
      continue;  // The stream's copies on this lane have ended, and a larger lane may be free.
    }
    if (urgent && workers_->size() == 0) break;  // NOLINT(*-unchecked-optional-access)
    chosen.stream_id = stream_id;
    return held;
  }
  return {nullptr, {}};
}

std::optional<std::size_t> lane_pool::choose(const context& ctx, std::uint64_t stream_id,
                                             const demand& wanted,
                                             std::size_t first_free) noexcept {
  const std::scoped_lock lock(mutex_);
  std::optional<std::size_t> chosen;
  std::optional<std::size_t> unused;
  for (std::size_t index = 0; index < ever_leased_; ++index) {
    const entry& candidate = entries_[index];
    const lane& staging = candidate.staging;
    if (candidate.leased) continue;
    if (!staging.prepared_for(ctx)) {
      if (!unused && std::chrono::steady_clock::now() >= candidate.refused_until) unused = index;
    } else if (staging.broken()) {
      continue;
    } else if (candidate.stream_id == stream_id && !staging.idle()) {
      chosen = index;  // A stream queues behind its own copies, so it holds one lane at most.
      break;
    } else if (!chosen && index >= first_free && staging.seems_idle()) {
      chosen = index;
    }
  }

  if (!unused && ever_leased_ < entries_.size()) unused = ever_leased_;
  if (!chosen && unused) {
    // Adding a lane takes about as long as the driver needs to copy a lane's worth of bytes.
    missed_bytes_ += std::max(wanted.bytes, small_copy_bytes);
    if (wanted.may_grow == growth::always || missed_bytes_ >= entries_[*unused].staging.bytes()) {
      chosen = unused;
      missed_bytes_ = 0;
      ever_leased_ = std::max(ever_leased_, *unused + 1);
    }
  }
  if (chosen) entries_[*chosen].leased = true;
  return chosen;
}

worker_pool& lane_pool::started_workers() {
  const std::scoped_lock lock(starting_);
  if (!workers_) workers_.emplace(worker_count_, place_.cpus, entries_.size() + most_permits);
  return *workers_;
}

lane_pool::task_permit lane_pool::acquire_task_permit() {
  task_permit pass(&started_workers(), {.pool = this});
  if (++permits_ > most_permits) pass.reset();
  return pass;
}

bool lane_pool::prepare(entry& chosen, const context& owner) {
  worker_pool& workers = started_workers();
  try {
    chosen.staging.prepare(context_scope(owner), place_, workers);
  } catch (const error&) {
    // The copy can do without a lane. If the GPU has failed, the driver's copy will say so.
    chosen.refused_until = std::chrono::steady_clock::now() + std::chrono::seconds(30);
    return false;
  }
  if (!std::exchange(chosen.counted, true)) pinned_bytes_ += chosen.staging.bytes();
  return true;
}

}  // namespace headrace::detail

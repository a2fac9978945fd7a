#include "transfer/lane_pool.hpp"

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

lane_pool::lease lane_pool::acquire(const request& wanted) {
  // After a refused pin, an urgent caller goes on to the narrower lanes.
  while (entry* chosen = choose(wanted)) {
    lease held(&chosen->staging, {.pool = this, .leased = chosen});
    if (held->prepared_for(wanted.where) || prepare(*chosen, wanted.where)) {
      if (wanted.urgent && workers_->size() == 0) break;  // NOLINT(*-unchecked-optional-access)
      return held;
    }
    if (!wanted.urgent) break;
  }
  return {nullptr, {}};
}

lane_pool::entry* lane_pool::choose(const request& wanted) noexcept {
  const std::scoped_lock lock(mutex_);
  entry* own = nullptr;
  entry* idle = nullptr;
  entry* unused = nullptr;
  for (entry& candidate : entries_) {
    const lane& staging = candidate.staging;
    if (candidate.leased) continue;
    if (!staging.prepared_for(wanted.where)) {
      if (unused == nullptr && std::chrono::steady_clock::now() >= candidate.refused_until) {
        unused = &candidate;
      }
    } else if (staging.broken()) {
      continue;
    } else if (staging.idle()) {
      if (idle == nullptr) idle = &candidate;
    } else if (own == nullptr && candidate.stream_id == wanted.stream_id) {
      own = &candidate;
    }
  }

  // A stream queues behind its own copies, so however far it falls behind, it holds one lane.
  entry* chosen = own != nullptr ? own : idle;
  if (chosen == nullptr && unused != nullptr) {
    // Adding a lane takes about as long as the driver needs to copy a lane's worth of bytes.
    missed_bytes_ += std::max(wanted.bytes, small_copy_bytes);
    if (wanted.urgent || missed_bytes_ >= unused->staging.bytes()) {
      chosen = unused;
      missed_bytes_ = 0;
    }
  }
  if (chosen != nullptr) {
    chosen->leased = true;
    chosen->stream_id = wanted.stream_id;
  }
  return chosen;
}

bool lane_pool::prepare(entry& chosen, const context& where) {
  worker_pool& workers = [this]() -> worker_pool& {
    const std::scoped_lock lock(starting_);
    return workers_ ? *workers_ : workers_.emplace(worker_count_, place_.cpus, entries_.size());
  }();
  try {
    chosen.staging.prepare(where, place_, workers);
  } catch (const error&) {
    // Staging is only a means. If the GPU itself has failed, the driver's copy will say so.
    chosen.refused_until = std::chrono::steady_clock::now() + std::chrono::seconds(30);
    return false;
  }
  if (!std::exchange(chosen.counted, true)) pinned_bytes_ += chosen.staging.bytes();
  return true;
}

}  // namespace headrace::detail

#include "ring/lane.hpp"

#include <mutex>
#include <utility>

namespace headrace::detail {

lane::~lane() {
  if (!block_ || !may_release()) return;
  try {
    if (!the_driver().alive(owner_) || idle()) return;
    const context_scope scope(owner_);
    the_driver().await(last_use_.get());
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): a failed GPU reads no more
  }
}

void lane::prepare(const context_scope& scope, const placement& place, worker_pool& workers) {
  last_use_ = make_event(scope);
  cpus_ = place.cpus;
  if (block_) {
    block_->pin(scope);  // The same pages, since a worker may still be reading their cursors.
  } else {
    auto fresh = std::make_unique<pinned_block>(bytes_, place);
    fresh->pin(scope);
    block_ = std::move(fresh);
  }
  owner_ = scope.ctx();
  ring_ = ring::over(block_->data(), block_->on_device(), bytes_);

  // The GPU will never advance its cursor for the copies that a reset has cut short.
  {
    const std::scoped_lock lock(mutex_);
    abandon_jobs();
  }
  poll_until([this] { return ring_.host.value() >= end_; });
  catch_up();
  const std::scoped_lock lock(mutex_);
  workers_ = &workers;
  prepared_at_ = end_;
  broken_ = false;
}

std::shared_ptr<host_job> lane::start(std::unique_ptr<const host_side> side,
                                      const staging_plan& plan, bool gated) {
  if (plan.may_block) blocking_workers_.grow(plan.threads - (gated ? 0 : 1), cpus_);
  const std::uint64_t begin = end_ + (gated ? 1 : 0);
  const slot_range range{
      .after = end_, .begin = begin, .end = begin + divide_up(side->traits().bytes, slot_bytes)};
  auto job = std::make_shared<host_job>(std::move(side), plan, ring_, range,
                                        [this] { post_oldest_job(); });
  {
    const std::scoped_lock lock(mutex_);
    jobs_.push_back(job);
    if (broken_) job->abandon();
  }
  end_ = range.end;
  post_oldest_job();
  return job;
}

bool lane::confirm_idle() {
  if (!seems_idle()) return false;
  if (reported_ == end_) return true;
  if (!the_driver().reached(last_use_.get())) return false;
  catch_up();
  return true;
}

void lane::mark_broken(const host_job& failed) noexcept {
  const std::scoped_lock lock(mutex_);
  if (failed.range().end <= prepared_at_) return;
  broken_ = true;
  abandon_jobs();
}

void lane::abandon_jobs() noexcept {
  for (const auto& job : jobs_) job->abandon();
}

/// Keeps the oldest unfinished job, and only that one, posted to the workers.
void lane::post_oldest_job() noexcept {
  const std::scoped_lock lock(mutex_);
  while (!jobs_.empty() && jobs_.front()->finished()) {
    if (worker_pool* const pool = std::exchange(front_posted_to_, nullptr)) {
      pool->withdraw(jobs_.front().get());
    }
    jobs_.pop_front();
  }
  if (jobs_.empty() || front_posted_to_ != nullptr) return;
  const staging_plan& plan = jobs_.front()->plan();
  // The caller of a blocking copy counts as one of the planned threads.
  const int workers = plan.threads - (jobs_.front()->range().gated() ? 0 : 1);
  if (workers <= 0) return;
  // If the system has refused the lane any thread, the engine's workers have to do.
  front_posted_to_ =
      plan.may_block && blocking_workers_.size() != 0 ? &blocking_workers_ : workers_;
  front_posted_to_->post(jobs_.front(), workers);
}

}  // namespace headrace::detail

#pragma once

#include <atomic>
#include <thread>

#include "flows/common/admission.hpp"
#include "flows/common/service.hpp"
#include "flows/queue/job.hpp"
#include "threads/worker_pool.hpp"

namespace headrace::detail {

/// Reports the ends of a queue's jobs, on two threads. One makes futures ready, since waking a
/// sleeping waiter takes longer than a launch. The other runs the completion callbacks, so that a
/// callback which blocks delays no future, and may even wait for one.
class completions {
 public:
  completions(const void* queue, admission& admitted) noexcept
      : queue_(queue), admission_(admitted) {}
  completions(const completions&) = delete;
  completions& operator=(const completions&) = delete;
  /// Every job must have ended.
  ~completions() {
    stopping_ = true;
    finished.wakeup.notify();
    to_call_.wakeup.notify();
  }

  void start(const placement& place) {
    waking_ = start_service_thread(queue_, place, [this] {
      pending_write::this_threads_job().queue = queue_;
      serve(finished, &completions::wake);
    });
    calling_ = start_service_thread(queue_, place, [this] { serve(to_call_, &completions::call); });
  }

  /// Makes the job's future ready, or passes the job to the callback thread.
  /// A job counts against the capacity until its callback is called, which bounds the backlog.
  void wake(job& ended) noexcept {
    ended.holds_capacity = ended.has_completion();
    if (!ended.holds_capacity) admission_.free_capacity(1);
    if (ended.finish()) {
      admission_.leave(1);
    } else {
      to_call_.put(ended);
      to_call_.wakeup.notify();
    }
  }

  mpsc_queue finished;
  first_failure callback_failure;

 private:
  void serve(mpsc_queue& inbox, void (completions::*end)(job&) noexcept) noexcept {
    while (!stopping_) {
      inbox.wakeup.await([&] { return !inbox.empty() || stopping_; }, worker_pool::spin_time);
      for (job_list jobs = inbox.take(); !jobs.empty();) (this->*end)(jobs.pop_front());
    }
  }

  void call(job& ended) noexcept {
    if (ended.holds_capacity) admission_.free_capacity(1);
    callback_failure.note(ended.complete());
    admission_.leave(1);
  }

  const void* queue_;
  admission& admission_;
  mpsc_queue to_call_;
  std::atomic<bool> stopping_{false};
  joining_thread waking_;
  joining_thread calling_;
};

}  // namespace headrace::detail

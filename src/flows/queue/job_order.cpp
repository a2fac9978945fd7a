#include "flows/queue/job_order.hpp"

#include <utility>

namespace headrace::detail {

job_order::job_order(const gpu_access& gpu) : gpu_(gpu) {
  if (gpu.streams() == stream_kind::blocking) probe_.emplace(gpu);
}

job_list job_order::advance(job_list arrived) noexcept {
  return pass_pending_writes(pass_legacy_stream(arrived));
}

job_list job_order::pass_legacy_stream(job_list arrived) noexcept {
  if (!probe_) return arrived;
  unprobed_.append(arrived);
  if (behind_probe_.empty()) {
    if (unprobed_.empty()) return {};
    probe_->send([] {});
    behind_probe_ = std::exchange(unprobed_, {});
  }
  job_list passed;
  if (!probe_->ended()) return passed;
  while (!behind_probe_.empty()) {
    probe_->propagate_error(behind_probe_.front().failure);
    passed.push_back(behind_probe_.pop_front());
  }
  return passed;
}

job_list job_order::pass_pending_writes(job_list arrived) noexcept {
  job_list waiting = std::exchange(behind_downloads_, {});
  for (job_list resumed = resumed_.take(); !resumed.empty(); --subscribed_) {
    waiting.push_back(resumed.pop_front());
  }
  waiting.append(arrived);
  job_list passed;
  const pending_write* unfinished = nullptr;  // Many jobs may wait for one download: ask only once.
  while (!waiting.empty()) {
    job& next = waiting.pop_front();
    write_list& writes = next.earlier_writes;
    // A job that has failed waits too, since later calls wait only for its writes, the newest.
    if (!writes.empty() && writes.back().get() != unfinished) {
      const std::exception_ptr failure = gpu_.named_failure_of([&] {
        gpu_.refuse_if_halted();
        while (!writes.empty() && writes.back()->finished()) writes.pop_back();
        if (!writes.empty()) unfinished = writes.back().get();
      });
      if (failure) writes.clear();
      if (!next.failure) next.failure = failure;
    }
    next.resume_in = &resumed_;
    if (writes.empty()) {
      passed.push_back(next);
    } else if (writes.back()->try_subscribe(next)) {
      ++subscribed_;
    } else {
      // The write is a download, or has finished just now. The next pass polls it again.
      behind_downloads_.push_back(next);
    }
  }
  return passed;
}

}  // namespace headrace::detail

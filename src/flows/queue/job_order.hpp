#pragma once

#include <optional>

#include "flows/common/gpu_access.hpp"
#include "flows/queue/job.hpp"

namespace headrace::detail {

/// Holds a queue's jobs back until the work that they must follow has ended: the legacy stream's
/// earlier work, and the pending writes to their arrays. It never blocks, so other jobs go on.
class job_order {
 public:
  explicit job_order(const gpu_access& gpu);

  /// Takes new jobs, and returns every job, old or new, that may start or has failed.
  [[nodiscard]] job_list advance(job_list arrived) noexcept;
  [[nodiscard]] bool holds_jobs() const noexcept {
    return !unprobed_.empty() || !behind_probe_.empty() || !behind_downloads_.empty() ||
           subscribed_ != 0;
  }

 private:
  job_list pass_legacy_stream(job_list arrived) noexcept;
  job_list pass_pending_writes(job_list arrived) noexcept;

  const gpu_access& gpu_;
  /// An empty blocking stream, on which an event is reached once the legacy stream's earlier work
  /// has run. An event on the legacy stream itself would also wait for all other blocking streams,
  /// and would spoil their captures. A job that is in place needs it too: on a blocking stream, a
  /// short DMA may read pinned memory before a host function on the legacy stream has written it.
  std::optional<fenced_stream> probe_;
  job_list unprobed_;          // Jobs that arrived after the probe's event was recorded.
  job_list behind_probe_;      // Jobs that wait for that event.
  job_list behind_downloads_;  // These are polled.
  // Jobs that wait for another job are in no list, or each step of a long chain would visit them
  // all. They come back through `resumed_`.
  std::size_t subscribed_ = 0;
  mpsc_queue resumed_;
};

}  // namespace headrace::detail

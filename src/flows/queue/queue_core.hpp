#pragma once

#include <array>
#include <atomic>
#include <deque>
#include <optional>
#include <thread>

#include "flows/common/admission.hpp"
#include "flows/queue/bundle.hpp"
#include "flows/queue/completions.hpp"
#include "flows/queue/job_order.hpp"
#include "flows/queue/large_jobs.hpp"
#include "memory/pinned_block.hpp"
#include "memory/pointer_cache.hpp"
#include "threads/parallel_loops.hpp"

namespace headrace::detail {

/// A queue's submit thread, which makes every driver call and leaves all else to other threads: the
/// engine's workers copy on the host, and `completions` reports to the submitters.
class queue_core {
 public:
  static constexpr const char* name = "queue";

  queue_core(engine_core& engine, const context_scope& scope, const queue_options& options);
  queue_core(const queue_core&) = delete;
  queue_core& operator=(const queue_core&) = delete;
  ~queue_core();

  // For any thread.
  [[nodiscard]] admission& admitted() noexcept { return admission_; }
  /// The job must have entered `admitted()`.
  void accept(job& accepted) noexcept {
    at_exit_.note_entry(1);
    inbox_.put(accepted);
    inbox_.wakeup.notify();
  }
  void finish() noexcept { admission_.await_empty(); }
  [[nodiscard]] std::exception_ptr take_failure() noexcept {
    return completions_.callback_failure.take();
  }

 private:
  static constexpr std::size_t bundle_count = 8;
  enum class phase { free, filling, sent, emptying };

  void run_submit_thread() noexcept;
  bool take_in() noexcept;
  /// Classifies the memory of new jobs, and stores a failure in those that are refused.
  job_list check_all(job_list arrived) noexcept;
  /// `alone` says that the queue has no other job.
  void check(job& added, bool alone);
  [[nodiscard]] bool busy() const noexcept;
  bool advance_bundles() noexcept;
  bool advance_bundle(std::size_t nth) noexcept;
  void report_ends(job_list ended) noexcept;
  void start_copying(std::size_t nth, std::size_t groups) noexcept;
  [[nodiscard]] std::size_t count(phase wanted) const noexcept;

  std::shared_ptr<engine_core> engine_;
  admission admission_;
  mpsc_queue inbox_;
  completions completions_{this, admission_};
  exit_watch at_exit_{this, admission_};
  std::atomic<bool> stopping_{false};

  // Only the submit thread uses these.
  gpu_access gpu_;
  pinned_block host_memory_;
  owned_device_memory gpu_memory_;
  std::deque<bundle> bundles_;
  std::array<phase, bundle_count> phases_{};
  std::size_t last_sent_ = 0;
  job_order order_;
  job_list waiting_;
  large_jobs large_;
  // Classifying a pointer costs a tenth of a job, so jobs that arrive together share the results.
  // Their memory is alive during their check. Later, an address may be reused for another kind.
  pointer_cache pointers_{64, pointer_cache::pageable_reach::block};
  lane_pool::task_permit worker_permit_;
  parallel_loops loops_;

  joining_thread submit_thread_;
};

}  // namespace headrace::detail

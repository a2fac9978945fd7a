#pragma once

#include <atomic>
#include <chrono>
#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <utility>

#include <headrace/queue.hpp>

#include "cpu/scattered_copy.hpp"
#include "engine/pending_writes.hpp"
#include "threads/event_count.hpp"

namespace headrace::detail {

class mpsc_queue;

/// The state that a queue and a future share. The queue passes a job from thread to thread, and
/// only the thread that holds it touches the public fields.
class job final : public pending_write::subscriber {
 public:
  enum class kind { arrays, upload, download, other_copy };

  /// `backlog` is the number of jobs that are unfinished at the time.
  job(const void* queue, std::unique_ptr<job_body> work, const piece& whole,
      std::uint64_t backlog) noexcept
      : body(std::move(work)), copy(whole), queue_(queue), backlog_(backlog) {}
  job(const job&) = delete;
  job& operator=(const job&) = delete;
  ~job() override;

  job* next = nullptr;
  std::unique_ptr<job_body> body;  ///< Null for a copy.
  piece copy;
  kind what = kind::arrays;
  bool kernels_reach = false;  ///< Kernels can address the GPU memory of a copy.
  /// An array is in managed memory, which the host may be unable to touch while kernels run.
  bool managed = false;
  /// The job's arrays are all pinned, and a bundle moves them by DMA, without staging.
  bool in_place = false;
  std::size_t bytes = 0;  ///< The staging memory that the job needs, with padding.
  std::exception_ptr failure;
  write_list earlier_writes;        ///< Pending writes to the job's arrays, which it must wait for.
  mpsc_queue* resume_in = nullptr;  ///< Where the job goes after a write that it subscribed to.

  /// Starts to load the job, which is in the cache of the thread that held it last.
  void prefetch() const noexcept {
    detail::prefetch(reinterpret_cast<const std::byte*>(this), sizeof *this);
    if (body) detail::prefetch(reinterpret_cast<const std::byte*>(body.get()), 2 * line_bytes);
  }

  /// For the submitter: fills in `earlier_writes`, and lists the job's outputs as pending writes.
  void order_by_memory();
  void on_write_finished() noexcept override;
  /// For the submit thread: calls the launch callback.
  void launch(stream_handle stream) const;

  // For `completions`.
  bool holds_capacity = true;
  [[nodiscard]] bool has_completion() const noexcept { return state_ == state::has_completion; }
  /// Makes the future ready. False if there is a callback instead, which `complete` then calls.
  [[nodiscard]] bool finish() noexcept;
  /// Calls the completion callback, and returns what it throws.
  [[nodiscard]] std::exception_ptr complete() noexcept;

  // For the future.
  [[nodiscard]] const void* queue() const noexcept { return queue_; }
  [[nodiscard]] bool done() const noexcept { return state_ == state::done; }
  /// Whether the job needs the calling thread to finish, which therefore must not wait for it.
  [[nodiscard]] bool needs_this_thread() const noexcept;
  void await(std::optional<std::chrono::nanoseconds> limit) noexcept;
  /// Takes over `completion` and returns true, unless the job is done.
  [[nodiscard]] bool set_completion(std::function<void(std::exception_ptr)>& completion) noexcept;

  /// The queue and the future each call this once.
  void release() noexcept {
    if (--owners_ == 0) delete this;
  }

 private:
  enum class state { pending, has_completion, done };

  const void* queue_;
  std::uint64_t backlog_;
  pending_write::time_point submitted_ = std::chrono::steady_clock::now();
  write_list own_writes_;
  std::atomic<state> state_{state::pending};
  std::atomic<int> owners_{2};
  event_count wakeup_;
  std::function<void(std::exception_ptr)> completion_;
};

/// An intrusive list of jobs, so that passing a job on cannot fail.
class job_list {
 public:
  [[nodiscard]] bool empty() const noexcept { return first_ == nullptr; }
  [[nodiscard]] job& front() const noexcept { return *first_; }

  void push_back(job& added) noexcept {
    added.next = nullptr;
    (first_ == nullptr ? first_ : last_->next) = &added;
    last_ = &added;
  }
  void push_front(job& added) noexcept {
    if (first_ == nullptr) last_ = &added;
    added.next = std::exchange(first_, &added);
  }
  void append(job_list others) noexcept {
    if (others.empty()) return;
    (first_ == nullptr ? first_ : last_->next) = others.first_;
    last_ = others.last_;
  }
  job& pop_front() noexcept { return *std::exchange(first_, first_->next); }

 private:
  job* first_ = nullptr;
  job* last_ = nullptr;
};

/// Passes jobs from any number of threads to one, without a lock.
class mpsc_queue {
 public:
  /// After the last of several `put`s, call `wakeup.notify()`.
  void put(job& sent) noexcept { put_chain(sent, sent); }
  /// Takes the contended cache line only once. `sent` must not be empty.
  void put(job_list sent) noexcept {
    job& oldest = sent.front();
    job_list newest_first;
    while (!sent.empty()) newest_first.push_front(sent.pop_front());
    put_chain(newest_first.front(), oldest);
  }

  [[nodiscard]] bool empty() const noexcept { return latest_ == nullptr; }
  [[nodiscard]] job_list take() noexcept {
    job_list in_order;
    for (job* at = empty() ? nullptr : latest_.exchange(nullptr); at != nullptr;) {
      at->prefetch();
      in_order.push_front(*std::exchange(at, at->next));
    }
    return in_order;
  }

  alignas(128) event_count wakeup;

 private:
  void put_chain(job& newest, job& oldest) noexcept {
    oldest.next = latest_.load(std::memory_order_relaxed);
    while (!latest_.compare_exchange_weak(oldest.next, &newest)) {
    }
  }

  alignas(128) std::atomic<job*> latest_{nullptr};
};

}  // namespace headrace::detail

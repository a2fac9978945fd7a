#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <thread>
#include <vector>

#include "host/backoff.hpp"

namespace headrace::detail {

/// Work that many threads do a small step at a time. A worker may hold the last reference, and may
/// still call `step` shortly after the task was withdrawn.
class task {
 public:
  virtual ~task() = default;

  /// Does one step if one is possible right now. It never waits, so a task that is held up holds up
  /// no worker; and it never calls the driver.
  virtual bool step() noexcept = 0;
};

/// Threads that poll the posted tasks. Each task gets a crew of the least busy workers. When it has
/// nothing to do they fall asleep, but for one who keeps watch and rouses the others.
class worker_pool {
 public:
  static constexpr int most_workers = 32;

  /// At most `most_tasks` may be posted at a time.
  worker_pool(int workers, const std::vector<int>& cpus, std::size_t most_tasks);
  worker_pool(const worker_pool&) = delete;
  worker_pool& operator=(const worker_pool&) = delete;
  ~worker_pool();

  /// Less than was asked for if the system refused threads.
  [[nodiscard]] int size() const noexcept { return static_cast<int>(threads_.size()); }

  void post(std::shared_ptr<task> work, int workers) noexcept;
  void withdraw(const task* work) noexcept;

 private:
  using crew = std::uint32_t;  // One bit a worker.

  struct posting {
    std::shared_ptr<task> work;
    crew workers = 0;
  };

  [[nodiscard]] crew least_busy(int workers) const noexcept;
  void serve(int index) noexcept;
  bool copy_postings(crew self, std::vector<posting>& mine) noexcept;
  bool sleep(crew self, std::uint64_t seen, std::optional<backoff::duration> limit) noexcept;
  void rouse(crew workers) noexcept;

  spin_mutex mutex_;
  std::vector<posting> board_;
  std::vector<std::vector<posting>> copies_;  // Each worker's part of the board, reserved up front.
  alignas(64) std::atomic<std::uint64_t> board_version_{0};
  std::atomic<bool> stopping_{false};
  alignas(64) std::atomic<crew> asleep_{0};
  std::atomic<std::uint32_t> alarms_{0};  // The futex.
  std::vector<std::jthread> threads_;
};

}  // namespace headrace::detail

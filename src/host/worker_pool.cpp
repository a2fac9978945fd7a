#include "host/worker_pool.hpp"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <ctime>
#include <mutex>

#include "host/threads.hpp"

namespace headrace::detail {
namespace {

// Outlasts the DMA of one chunk, and the gap between two copies made back to back.
constexpr backoff::duration worker_spin = std::chrono::microseconds(250);

constexpr std::uint32_t lowest_bit(std::uint32_t bits) {
  return bits & (~bits + 1);
}

timespec monotonic_deadline(backoff::duration from_now) {
  const auto deadline = std::chrono::steady_clock::now().time_since_epoch() + from_now;
  const auto seconds = std::chrono::duration_cast<std::chrono::seconds>(deadline);
  return {.tv_sec = seconds.count(), .tv_nsec = (deadline - seconds).count()};
}

}  // namespace

worker_pool::worker_pool(int workers, const std::vector<int>& cpus, std::size_t most_tasks)
    : copies_(static_cast<std::size_t>(workers)) {
  board_.reserve(most_tasks);
  for (auto& copy : copies_) copy.reserve(most_tasks);
  threads_ = start_threads(workers, cpus, [this](int index) { serve(index); });
}

worker_pool::~worker_pool() {
  stopping_ = true;
  ++board_version_;
  rouse(~crew{0});
  for (auto& thread : threads_) thread.join();
}

void worker_pool::post(std::shared_ptr<task> work, int workers) noexcept {
  if (workers <= 0) return;
  crew chosen = 0;
  {
    const std::scoped_lock lock(mutex_);
    chosen = least_busy(workers);
    board_.push_back({.work = std::move(work), .workers = chosen});
  }
  ++board_version_;
  // Each wake-up costs microseconds, so the poster pays for the watcher alone.
  rouse(lowest_bit(chosen));
}

void worker_pool::withdraw(const task* work) noexcept {
  std::size_t withdrawn = 0;
  {
    const std::scoped_lock lock(mutex_);
    withdrawn = std::erase_if(board_, [work](const posting& p) { return p.work.get() == work; });
  }
  if (withdrawn != 0) ++board_version_;
}

worker_pool::crew worker_pool::least_busy(int workers) const noexcept {
  crew chosen = 0;
  for (std::ptrdiff_t load = 0; load <= std::ssize(board_); ++load) {
    for (std::size_t index = 0; index < threads_.size() && workers > 0; ++index) {
      const crew bit = crew{1} << index;
      const auto employs = [bit](const posting& p) { return (p.workers & bit) != 0; };
      if (std::ranges::count_if(board_, employs) == load) {
        chosen |= bit;
        --workers;
      }
    }
  }
  return chosen;
}

void worker_pool::serve(int index) noexcept {
  const crew self = crew{1} << static_cast<unsigned>(index);
  std::vector<posting>& mine = copies_[static_cast<std::size_t>(index)];
  std::uint64_t seen = 0;
  bool watching = false;
  backoff idle;
  while (!stopping_) {
    if (const std::uint64_t version = board_version_; version != seen) {
      seen = version;
      watching = copy_postings(self, mine);
      continue;
    }
    bool worked = false;
    for (const posting& posted : mine) {
      if (!posted.work->step()) continue;
      worked = true;
      rouse(posted.workers);
    }
    if (worked) {
      idle.reset();
    } else if (const auto nap = idle.pause(watching ? backoff::watchful_spin : worker_spin)) {
      if (sleep(self, seen, watching ? nap : std::nullopt)) idle.reset();
    }
  }
}

/// Returns whether this worker is the watcher of any of its tasks.
bool worker_pool::copy_postings(crew self, std::vector<posting>& mine) noexcept {
  mine.clear();
  bool watching = false;
  const std::scoped_lock lock(mutex_);
  for (const posting& posted : board_) {
    if ((posted.workers & self) != 0) mine.push_back(posted);
    watching = watching || lowest_bit(posted.workers) == self;
  }
  return watching;
}

/// Returns whether another thread roused this one. A poster changes the version and then reads
/// `asleep_`; we do the reverse, so one of the two sees the other.
bool worker_pool::sleep(crew self, std::uint64_t seen,
                        std::optional<backoff::duration> limit) noexcept {
  const std::uint32_t alarms = alarms_;
  asleep_ |= self;
  if (board_version_ == seen && !stopping_) {
    const timespec deadline = limit ? monotonic_deadline(*limit) : timespec{};
    syscall(SYS_futex, &alarms_, FUTEX_WAIT_BITSET_PRIVATE, alarms, limit ? &deadline : nullptr,
            nullptr, self);
  }
  return (asleep_.fetch_and(~self) & self) == 0;
}

void worker_pool::rouse(crew workers) noexcept {
  if ((asleep_ & workers) == 0) return;
  const crew sleepers = asleep_.fetch_and(~workers) & workers;
  if (sleepers == 0) return;
  ++alarms_;
  syscall(SYS_futex, &alarms_, FUTEX_WAKE_BITSET_PRIVATE, most_workers, nullptr, nullptr, sleepers);
}

}  // namespace headrace::detail

#include "host/worker_pool.hpp"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <ctime>
#include <mutex>
#include <utility>

#include "host/threads.hpp"

namespace headrace::detail {
namespace {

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
    : board_(most_tasks) {
  withdrawn_.reserve(most_workers + 1);
  threads_ = start_threads(workers, cpus, [this](int index) { serve(index); });
}

worker_pool::~worker_pool() {
  stopping_ = true;
  rouse(~crew{0});
  for (auto& thread : threads_) thread.join();
}

void worker_pool::post(std::shared_ptr<task> work, int workers) noexcept {
  crew chosen = 0;
  {
    const std::scoped_lock lock(mutex_);
    chosen = least_busy(workers);
    posting& place = *std::ranges::find(board_, nullptr, &posting::owner);
    if (&place == board_.data() + places_used_) ++places_used_;
    place.owner = std::move(work);
    place.work = place.owner.get();
    place.workers = chosen;
  }
  // Each wake-up costs microseconds, so the poster pays for the watcher alone.
  rouse(lowest_bit(chosen));
}

void worker_pool::summon(const task* work) noexcept {
  for (const posting& posted : in_use()) {
    if (posted.work == work) rouse(posted.workers);
  }
}

void worker_pool::withdraw(const task* work) noexcept {
  const std::scoped_lock lock(mutex_);
  const auto place =
      std::ranges::find_if(board_, [work](const posting& p) { return p.owner.get() == work; });
  if (place == board_.end()) return;
  place->workers = 0;
  place->work = nullptr;
  withdrawn_.push_back(std::move(place->owner));

  std::array<const task*, most_workers> visited{};
  for (std::size_t index = 0; index < threads_.size(); ++index) {
    visited[index] = visits_[index].work;
  }
  std::erase_if(withdrawn_, [&visited](const std::shared_ptr<task>& old) {
    return std::ranges::find(visited, old.get()) == visited.end();
  });
}

void worker_pool::alert() noexcept {
  ++alerts_;
  rouse(1);  // It passes the word on.
}

worker_pool::crew worker_pool::least_busy(int workers) const noexcept {
  std::array<std::size_t, most_workers> loads{};
  for (const posting& posted : in_use()) {
    for (crew rest = posted.workers; rest != 0; rest &= rest - 1) {
      ++loads[static_cast<std::size_t>(std::countr_zero(rest))];
    }
  }
  workers = std::min(workers, size());
  crew chosen = 0;
  for (std::size_t load = 0; workers > 0; ++load) {
    for (std::size_t index = 0; index < threads_.size() && workers > 0; ++index) {
      if (loads[index] != load) continue;
      chosen |= crew{1} << index;
      --workers;
    }
  }
  return chosen;
}

void worker_pool::serve(int index) noexcept {
  const crew self = crew{1} << static_cast<unsigned>(index);
  visit& visiting = visits_[static_cast<std::size_t>(index)];
  std::uint32_t alerts_seen = 0;
  for (backoff idle; !stopping_;) {
    const round made = make_round(self, visiting);
    if (const std::uint32_t alerts = alerts_; alerts != std::exchange(alerts_seen, alerts)) {
      if (index == 0) rouse(~crew{0});
      idle.reset();
    } else if (made.worked) {
      idle.reset();
    } else if (const auto nap = idle.pause(made.watching ? backoff::watchful_spin : spin_time)) {
      if (sleep(self, *nap)) idle.reset();
    }
  }
}

worker_pool::round worker_pool::make_round(crew self, visit& visiting) noexcept {
  round made;
  for (const posting& posted : in_use()) {
    const crew workers = posted.workers;
    if ((workers & self) == 0) continue;
    made.watching = made.watching || lowest_bit(workers) == self;
    task* const work = posted.work;
    visiting.work = work;
    // Still posted after the visit was announced, so `withdraw` will see the visit.
    if (work != nullptr && posted.work == work && work->step()) {
      made.worked = true;
      rouse(workers);
    }
    visiting.work.store(nullptr, std::memory_order_release);
  }
  return made;
}

/// A watcher only naps. Returns whether another thread roused this one. A poster changes the board
/// and then reads `asleep_`; we do the reverse, so one of the two sees the other.
bool worker_pool::sleep(crew self, backoff::duration nap) noexcept {
  const std::uint32_t alarms = alarms_;
  asleep_ |= self;
  if (!stopping_) {
    const bool watching = std::ranges::any_of(
        in_use(), [self](const posting& posted) { return lowest_bit(posted.workers) == self; });
    const timespec deadline = monotonic_deadline(nap);
    syscall(SYS_futex, &alarms_, FUTEX_WAIT_BITSET_PRIVATE, alarms, watching ? &deadline : nullptr,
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

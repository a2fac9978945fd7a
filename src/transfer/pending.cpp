#include "transfer/pending.hpp"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <limits>
#include <mutex>
#include <thread>
#include <utility>

#include "base/process.hpp"

namespace headrace::detail {
namespace {

// Lets a program without asynchronous downloads skip the lock.
constinit std::atomic<std::size_t> listed_downloads{0};

}  // namespace

struct pending_copy::registry {
  std::mutex mutex;
  by_address copies;        // By the first byte written. Uploads come last.
  std::size_t longest = 0;  // No listed download is longer.

  static registry& get() {
    static auto* const only = new registry;  // A static `transfer` may outlive it otherwise.
    return *only;
  }
};

pending_copy::pending_copy(host_job* job, host_memory written)
    : job_(job), written_(std::move(written)) {
  run_at_exit(exit_step::copies, finish_all_at_exit);
  registry& all = registry::get();
  const std::scoped_lock lock(all.mutex);
  const bool download = written_.span.size != 0;
  position_ = all.copies.emplace(
      download ? written_.span.offset : std::numeric_limits<std::size_t>::max(), this);
  all.longest = std::max(all.longest, written_.span.size);
  if (download) ++listed_downloads;
}

pending_copy::~pending_copy() {
  if (!forked()) complete();
}

void pending_copy::complete() noexcept {
  registry& all = registry::get();
  const std::scoped_lock lock(all.mutex);
  unlist(all);
}

void pending_copy::unlist(registry& all) noexcept {
  if (!position_) return;
  all.copies.erase(*position_);
  position_.reset();
  if (written_.span.size != 0 && --listed_downloads == 0) all.longest = 0;
}

bool pending_copy::writes(extent range) {
  if (!written_.span.overlaps(range)) return false;
  if (!written_.ranges) return true;
  if (sorted_ranges_.empty()) {
    sorted_ranges_ = written_.ranges();
    std::ranges::sort(sorted_ranges_, {}, &extent::offset);
  }
  const auto next = std::ranges::upper_bound(sorted_ranges_, range.offset, {}, &extent::end);
  return next != sorted_ranges_.end() && next->overlaps(range);
}

bool pending_copy::will_write(const host_memory& memory) {
  if (!will_write(memory.span)) return false;
  return !memory.ranges ||
         std::ranges::any_of(memory.ranges(), [](extent range) { return will_write(range); });
}

bool pending_copy::will_write(extent range) {
  if (listed_downloads == 0) return false;
  registry& all = registry::get();
  const std::scoped_lock lock(all.mutex);
  auto next = all.copies.lower_bound(range.offset - std::min(range.offset, all.longest));
  while (next != all.copies.end() && next->first < range.end()) {
    pending_copy& copy = *(next++)->second;
    if (copy.job_ != nullptr && copy.job_->finished()) {
      copy.unlist(all);
    } else if (copy.writes(range)) {
      return true;
    }
  }
  return false;
}

void pending_copy::finish_all_at_exit() {
  note_exit();
  registry& all = registry::get();
  const std::scoped_lock lock(all.mutex);
  for (const bool abandon : {false, true}) {
    for (const auto& [address, copy] : all.copies) {
      if (abandon && copy->job_ != nullptr) copy->job_->abandon();
    }
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(1);
    for (const auto& [address, copy] : all.copies) {
      while (copy->job_ != nullptr && !copy->job_->finished() &&
             std::chrono::steady_clock::now() < deadline) {
        std::this_thread::sleep_for(std::chrono::microseconds(200));
      }
    }
  }
}

}  // namespace headrace::detail

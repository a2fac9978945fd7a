#include "transfer/pending.hpp"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <mutex>
#include <thread>
#include <tuple>

#include "base/process.hpp"

namespace headrace::detail {
namespace {

// Lets a program without asynchronous downloads skip the lock.
constinit std::atomic<std::size_t> listed_downloads{0};

}  // namespace

struct pending_copy::registry {
  std::mutex mutex;
  std::list<const pending_copy*> copies;

  static registry& get() {
    static registry* const only = [] {
      auto* made = new registry;  // Never destroyed: a static `transfer` may outlive it otherwise.
      std::ignore = std::atexit(finish_all_at_exit);
      return made;
    }();
    return *only;
  }
};

pending_copy::pending_copy(host_job& job, extent written) : job_(&job), written_(written) {
  registry& all = registry::get();
  const std::scoped_lock lock(all.mutex);
  position_ = all.copies.insert(all.copies.end(), this);
  if (written_.size != 0) ++listed_downloads;
}

pending_copy::~pending_copy() {
  if (forked()) return;
  registry& all = registry::get();
  const std::scoped_lock lock(all.mutex);
  all.copies.erase(position_);
  if (written_.size != 0) --listed_downloads;
}

bool pending_copy::will_write(extent range) {
  if (listed_downloads == 0) return false;
  registry& all = registry::get();
  const std::scoped_lock lock(all.mutex);
  return std::ranges::any_of(all.copies, [range](const pending_copy* copy) {
    return copy->written_.overlaps(range) && !copy->job_->finished();
  });
}

void pending_copy::finish_all_at_exit() {
  if (forked()) return;
  note_exit();
  registry& all = registry::get();
  const std::scoped_lock lock(all.mutex);
  const auto await_all = [&all] {
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(1);
    for (const pending_copy* copy : all.copies) {
      while (!copy->job_->finished() && std::chrono::steady_clock::now() < deadline) {
        std::this_thread::sleep_for(std::chrono::microseconds(200));
      }
    }
  };
  await_all();
  for (const pending_copy* copy : all.copies) copy->job_->abandon();
  await_all();
}

}  // namespace headrace::detail

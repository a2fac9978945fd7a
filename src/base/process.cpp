#include "base/process.hpp"

#include <pthread.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <thread>
#include <tuple>

namespace headrace::detail {
namespace {

constinit std::atomic<bool> watching_fork{false};
constinit std::atomic<bool> is_child{false};
constinit std::atomic<pid_t> exiting_thread{0};
constinit std::array<std::atomic<void (*)()>, 2> exit_hooks{};

void run_exit_hooks() {
  for (const auto& each : exit_hooks) {
    if (const auto hook = each.load(); hook != nullptr && !forked()) hook();
  }
}

/// An `atexit` handler runs after the destructors of all statics made since it was registered. The
/// exiting thread's thread-locals go before any of them, and that thread is nearly always the
/// first.
bool watch_main_thread() noexcept {
  struct on_exit {
    on_exit() = default;
    on_exit(const on_exit&) = delete;
    on_exit& operator=(const on_exit&) = delete;
    ~on_exit() { run_exit_hooks(); }
  };
  if (gettid() != getpid()) return false;
  thread_local const on_exit watch;
  return true;
}

const bool main_thread_watched = watch_main_thread();

}  // namespace

void watch_fork() {
  if (watching_fork) return;
  // Unlike a function-local static, pthread_once survives a fork in mid-call.
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, [] { pthread_atfork(nullptr, nullptr, [] { is_child = true; }); });
  watching_fork = true;
}

bool forked() noexcept {
  return is_child.load(std::memory_order_relaxed);
}

void watch_exit() {
  std::ignore = std::atexit(note_exit);
}

void note_exit() noexcept {
  exiting_thread = gettid();
}

bool exiting() noexcept {
  return exiting_thread != 0;
}

void run_at_exit(exit_step step, void (*hook)()) {
  if (!main_thread_watched && !exiting()) watch_main_thread();  // Another thread loaded us.
  auto& place = exit_hooks[static_cast<std::size_t>(step)];
  if (place == nullptr && place.exchange(hook) == nullptr) {
    std::ignore = std::atexit(run_exit_hooks);
  }
}

void yield_to_exit() noexcept {
  if (exiting() && exiting_thread != gettid()) std::this_thread::sleep_for(std::chrono::seconds(5));
}

bool& in_host_function() noexcept {
  thread_local bool inside = false;
  return inside;
}

}  // namespace headrace::detail

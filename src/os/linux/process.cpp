#include "os/process.hpp"

#include <pthread.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <thread>
#include <tuple>

#include "base/environment.hpp"

namespace headrace::detail {
namespace {

constinit std::atomic<bool> watching_fork{false};
constinit std::atomic<bool> is_child{false};
constinit std::atomic<pid_t> exiting_thread{0};
constinit std::array<std::atomic<void (*)()>, 4> exit_hooks{};
constinit std::atomic<std::int64_t> exit_timeout_seconds{10};

void run_exit_hooks() {
  for (const auto& each : exit_hooks) {
    if (const auto hook = each.load(); hook != nullptr && !forked()) hook();
  }
}

/// Runs the exit hooks from a thread-local destructor of the main thread, which is nearly always
/// the one that exits. Its thread-locals are destroyed before any static, whereas an `atexit`
/// handler runs only after the statics that were made since its registration are gone.
bool watch_main_thread() noexcept {
  struct hook_runner {
    hook_runner() = default;
    hook_runner(const hook_runner&) = delete;
    hook_runner& operator=(const hook_runner&) = delete;
    ~hook_runner() { run_exit_hooks(); }
  };
  if (gettid() != getpid()) return false;
  thread_local const hook_runner watch;
  return true;
}

const bool main_thread_watched = watch_main_thread();

void report_loss_at_exit(const char* what, const char* cause) noexcept {
  std::ignore =
      std::fprintf(stderr, "headrace: the process exits with unfinished %s: %s\n", what, cause);
  // glibc lets a handler call `exit` again. The remaining handlers then run with the new status.
  const auto fail_exit = [](int status, void* /*unused*/) {
    if (status == EXIT_SUCCESS) std::exit(EXIT_FAILURE);  // NOLINT(concurrency-mt-unsafe)
  };
  on_exit(fail_exit, nullptr);
}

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

int process_id() noexcept {
  return getpid();
}

void watch_exit() {
  if (const auto seconds = environment_integer("HEADRACE_EXIT_TIMEOUT")) {
    if (*seconds < 1) {
      fail(errc::invalid_argument, "HEADRACE_EXIT_TIMEOUT is ", *seconds,
           "; use 1 or more seconds");
    }
    exit_timeout_seconds = *seconds;
  }
  std::ignore = std::atexit(note_exit);
}

void note_exit() noexcept {
  exiting_thread = gettid();
}

bool exiting() noexcept {
  return exiting_thread != 0;
}

void run_at_exit(exit_step step, void (*hook)()) {
  if (!main_thread_watched && !exiting()) watch_main_thread();  // If another thread loaded us.
  auto& registered = exit_hooks[static_cast<std::size_t>(step)];
  if (registered == nullptr && registered.exchange(hook) == nullptr) {
    std::ignore = std::atexit(run_exit_hooks);
  }
}

void await_at_exit(const char* what, const std::function<std::uint64_t()>& work_left) noexcept {
  using clock = std::chrono::steady_clock;
  try {
    auto last_progress = clock::now();
    for (std::uint64_t left = work_left(); left != 0;) {
      const auto stuck = std::chrono::floor<std::chrono::seconds>(clock::now() - last_progress);
      if (stuck.count() >= exit_timeout_seconds) {
        exit_timeout_seconds = 1;  // A later hook is likely to wait for the same stalled work.
        report_loss_at_exit(what,
                            "they made no progress in time; wait for them before the exit, or set "
                            "HEADRACE_EXIT_TIMEOUT to more seconds");
        return;
      }
      std::this_thread::sleep_for(std::chrono::microseconds(200));
      if (const std::uint64_t now_left = work_left(); now_left < left) {
        left = now_left;
        last_progress = clock::now();
      }
    }
  } catch (const std::exception& cause) {
    report_loss_at_exit(what, cause.what());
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

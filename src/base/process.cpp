#include "base/process.hpp"

#include <pthread.h>
#include <unistd.h>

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
constinit std::atomic<int> exit_delays{0};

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
  if (exiting_thread.exchange(gettid()) != 0 || forked()) return;
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(1);
  while (exit_delays != 0 && std::chrono::steady_clock::now() < deadline) {
    std::this_thread::sleep_for(std::chrono::microseconds(100));
  }
}

exit_delay::exit_delay() noexcept {
  ++exit_delays;
}

exit_delay::~exit_delay() {
  --exit_delays;
}

bool exiting() noexcept {
  return exiting_thread != 0;
}

void yield_to_exit() noexcept {
  if (exiting() && exiting_thread != gettid()) std::this_thread::sleep_for(std::chrono::seconds(5));
}

bool& in_host_function() noexcept {
  thread_local bool inside = false;
  return inside;
}

}  // namespace headrace::detail

#include "flow/service.hpp"

#include <algorithm>
#include <chrono>
#include <mutex>
#include <vector>

#include "host/threads.hpp"

namespace headrace::detail {
namespace {

struct watched_services {
  std::mutex mutex;
  std::vector<const exit_watch*> all;
};

watched_services& watched() {
  static auto* const only = new watched_services;  // A static service may outlive it otherwise.
  return *only;
}

}  // namespace

std::jthread start_service_thread(const void* service, const placement& place,
                                  const std::function<void()>& body) {
  auto threads = start_threads(1, place.cpus, [service, body](int /*index*/) {
    this_threads_service() = service;
    body();
  });
  if (threads.empty()) fail(errc::out_of_memory, "the system refused a thread");
  return std::move(threads.front());
}

void rethrow_to_caller(const std::exception_ptr& failure) {
  if (!failure) return;
  if (this_threads_service() == nullptr) yield_to_exit();
  std::rethrow_exception(failure);
}

exit_watch::exit_watch(std::function<bool()> hurry) : hurry_(std::move(hurry)) {
  run_at_exit(exit_step::services, finish_all);
  const std::scoped_lock lock(watched().mutex);
  watched().all.push_back(this);
}

exit_watch::~exit_watch() {
  const std::scoped_lock lock(watched().mutex);
  std::erase(watched().all, this);
}

void exit_watch::finish_all() {
  if (exiting()) return;
  const auto all_empty = [] {
    const std::scoped_lock lock(watched().mutex);
    return std::ranges::count_if(watched().all,
                                 [](const exit_watch* each) { return !each->hurry_(); }) == 0;
  };
  for (const bool fail_the_rest : {false, true}) {
    if (fail_the_rest) note_exit();
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(1);
    while (!all_empty() && std::chrono::steady_clock::now() < deadline) {
      std::this_thread::sleep_for(std::chrono::microseconds(200));
    }
  }
}

}  // namespace headrace::detail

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
  std::vector<exit_watch*> all;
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

exit_watch::exit_watch(const void* service, std::function<bool()> hurry)
    : service_(service), hurry_(std::move(hurry)) {
  run_at_exit(exit_step::services, finish_all);
  const std::scoped_lock lock(watched().mutex);
  watched().all.push_back(this);
}

exit_watch::~exit_watch() {
  const std::scoped_lock lock(watched().mutex);
  std::erase(watched().all, this);
}

bool exit_watch::abandoned(const void* service) noexcept {
  if (!exiting()) return false;
  const std::scoped_lock lock(watched().mutex);
  return std::ranges::any_of(watched().all, [service](const exit_watch* each) {
    return each->service_ == service && each->abandoned_;
  });
}

void exit_watch::refuse_abandoned(const void* service) {
  if (abandoned(service)) fail(errc::invalid_state, "the process is exiting");
}

void exit_watch::finish_all() {
  if (exiting()) return;
  const auto all_empty = [] {
    const std::scoped_lock lock(watched().mutex);
    return std::ranges::count_if(watched().all,
                                 [](const exit_watch* each) { return !each->hurry_(); }) == 0;
  };
  const auto empty_within_a_second = [&] {
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(1);
    while (!all_empty()) {
      if (std::chrono::steady_clock::now() >= deadline) return false;
      std::this_thread::sleep_for(std::chrono::microseconds(200));
    }
    return true;
  };
  empty_within_a_second();
  note_exit();  // From here on, what is left fails.
  if (empty_within_a_second()) return;
  const std::scoped_lock lock(watched().mutex);
  for (exit_watch* each : watched().all) each->abandoned_ = !each->hurry_();
}

}  // namespace headrace::detail

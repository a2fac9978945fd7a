/// What a queue and a batcher share: each is a *service*, with a thread that makes its driver
/// calls.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <thread>
#include <typeinfo>
#include <utility>

#include "device/handles.hpp"
#include "flow/failures.hpp"
#include "host/threads.hpp"

namespace headrace::detail {

/// The service whose work this thread is doing, and which it therefore must not wait for.
inline const void*& this_threads_service() noexcept {
  thread_local const void* service = nullptr;
  return service;
}

inline std::jthread start_service_thread(const void* service, const placement& place,
                                         const std::function<void()>& body) {
  auto threads = start_threads(1, place.cpus, [service, body](int /*index*/) {
    this_threads_service() = service;
    body();
  });
  if (threads.empty()) fail(errc::out_of_memory, "the system refused a thread");
  return std::move(threads.front());
}

/// A service's destructor joins its threads. A forked child has none, and one of them cannot join
/// itself.
template <class Core, class... Arguments>
std::shared_ptr<Core> make_service(Arguments&&... arguments) {
  return {new Core(std::forward<Arguments>(arguments)...), [](Core* core) {
            if (forked()) return;
            if (this_threads_service() != core) {
              delete core;
            } else {
              failure_of([core] { std::thread([core] { delete core; }).detach(); });
            }
          }};
}

/// A service's way to its GPU, which may have been reset, or be torn down by `exit`.
class gpu_access {
 public:
  gpu_access(const char* service, const context& where) noexcept
      : service_(service), where_(where) {}

  [[nodiscard]] const context& where() const noexcept { return where_; }

  /// Runs driver calls in the context, and returns what they throw.
  template <class Calls>
  std::exception_ptr attempt(const Calls& calls) const noexcept {
    const exit_delay delay;
    return named_failure_of([&] {
      if (exiting() && !began_during_exit_) fail(errc::invalid_state, "the process is exiting");
      if (!the_driver().alive(where_)) {
        fail(errc::device_failure, "GPU ", where_.gpu, " was reset; make a new ", service_);
      }
      const context_scope scope(where_);
      calls();
    });
  }

  /// The same for calls that leave work in a stream, which after a failure has ended.
  template <class Calls>
  std::exception_ptr attempt(stream_handle stream, const Calls& calls) const noexcept {
    std::exception_ptr failure = attempt(calls);
    if (failure) attempt([stream] { drain_after_failure(stream); });
    return failure;
  }

  /// Puts the service's name in front of our own errors, and leaves the user's as they are.
  template <class Action>
  std::exception_ptr named_failure_of(const Action& action) const noexcept {
    return failure_of([&] {
      try {
        action();
      } catch (const error& cause) {
        if (typeid(cause) != typeid(error)) throw;
        fail(cause.code(), service_, ": ", cause.what());
      }
    });
  }

 private:
  const char* service_;
  context where_;
  bool began_during_exit_ = exiting();
};

/// A stream, and an event that marks the end of its work.
struct track {
  explicit track(const context& where) : owner(make_stream(where)), end(make_event(where)) {}

  [[nodiscard]] stream_handle stream() const noexcept { return as_stream(owner); }
  void mark_end() const { the_driver().record(end.get(), stream()); }
  [[nodiscard]] bool ended() const { return the_driver().reached(end.get()); }

  owned_handle owner;
  owned_handle end;
};

}  // namespace headrace::detail

/// Owners of the driver's resources.
#pragma once

#include <cstddef>
#include <exception>
#include <memory>
#include <optional>

#include "driver/driver.hpp"
#include "os/process.hpp"

namespace headrace::detail {

/// Enters a context, and on destruction leaves the thread exactly as it was found. A function that
/// takes a `context_scope` needs its context to be the entered one.
class context_scope {
 public:
  explicit context_scope(const context& ctx) : ctx_(ctx), saved_(driver_.enter(ctx)) {}
  context_scope(const context_scope&) = delete;
  context_scope& operator=(const context_scope&) = delete;
  ~context_scope() { driver_.leave(saved_); }

  [[nodiscard]] const context& ctx() const noexcept { return ctx_; }

 private:
  driver& driver_ = the_driver();
  context ctx_;
  thread_state saved_;
};

/// Calls `Release` on a handle, from any thread, in the context that made it.
template <auto Release>
struct release_in_context {
  context owner{};

  /// A handle that died with its context is not touched: its value may name something else now.
  void operator()(auto* handle) const noexcept {
    if (!may_release()) return;
    try {
      if (!the_driver().alive(owner)) return;
      const context_scope scope(owner);
      (the_driver().*Release)(handle);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the context is gone
    }
  }
};

using owned_event = std::unique_ptr<CUevent_st, release_in_context<&driver::destroy_event>>;
using owned_stream = std::unique_ptr<CUstream_st, release_in_context<&driver::destroy_stream>>;
using owned_graph = std::unique_ptr<CUgraphExec_st, release_in_context<&driver::destroy_graph>>;
using owned_device_memory = std::unique_ptr<std::byte, release_in_context<&driver::free>>;
using owned_registration = std::unique_ptr<void, release_in_context<&driver::unpin>>;

/// The event outlives a green context, as it does a stream.
inline owned_event make_event(const context_scope& scope, event_kind kind = event_kind::plain) {
  std::optional<context_scope> other;
  if (scope.ctx().green) other.emplace(lasting_context(scope.ctx()));
  return {the_driver().create_event(kind), {.owner = (other ? *other : scope).ctx()}};
}

inline owned_stream make_stream(const context_scope& scope, stream_kind kind) {
  return {the_driver().create_stream(kind), {.owner = scope.ctx()}};
}

inline owned_device_memory make_device_memory(std::size_t bytes, const context_scope& scope) {
  return {static_cast<std::byte*>(the_driver().allocate(bytes)), {.owner = scope.ctx()}};
}

}  // namespace headrace::detail

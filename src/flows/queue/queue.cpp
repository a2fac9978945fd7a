#include <headrace/queue.hpp>

#include "driver/api_call.hpp"
#include "flows/common/arguments.hpp"
#include "flows/queue/queue_core.hpp"

namespace headrace {
namespace {

using namespace detail;

constexpr std::size_t largest_capacity = 1U << 24U;

template <class MakeBody>
std::optional<future> submit_job(const std::shared_ptr<queue_core>& owner, bool block,
                                 const piece& copy, const MakeBody& make_body) {
  return api_call(block ? "submit" : "try_submit", copy.bytes, [&]() -> std::optional<future> {
    queue_core& core = live_service(owner);
    const bool in_callback = this_threads_service() == &core;
    if (pending_write::this_threads_job().queue == &core) {
      fail(errc::invalid_state,
           "a launch callback cannot submit to its own queue; do so from then");
    }
    if (block && in_callback) {
      core.admitted().enter_from_callback();
    } else if (core.admitted().enter(1, block) == 0) {
      return {};
    }
    try {
      auto made = std::make_unique<job>(&core, make_body(), copy, core.admitted().unfinished());
      made->order_by_memory();
      core.accept(*made);
      return future(made.release());
    } catch (...) {
      core.admitted().free_capacity(1);
      core.admitted().leave(1);
      throw;
    }
  });
}

std::optional<future> submit_copy(const std::shared_ptr<queue_core>& owner, bool block,
                                  const piece& copy) {
  if (copy.bytes == 0) return future();
  return submit_job(owner, block, copy, [] { return nullptr; });
}

}  // namespace

queue::queue(const queue_options& options) {
  api_call("queue", 0, [&] {
    if (options.capacity < 1 || options.capacity > largest_capacity) {
      fail(errc::invalid_argument, "capacity is ", options.capacity, "; use 1 to ",
           largest_capacity);
    }
    const int gpu = resolve_gpu(named_gpu(options.engine, options.device));
    const context_scope scope(the_driver().primary_context(gpu));
    engine_core& engine = engine_for(options.engine, gpu);
    engine.warm_up();
    core_ = make_service<queue_core>(engine, scope, options);
  });
}

queue::queue(queue&&) noexcept = default;

queue& queue::operator=(queue&& other) noexcept {
  finish_service(core_);
  core_ = std::move(other.core_);
  return *this;
}

queue::~queue() {
  finish_service(core_);
}

std::optional<future> queue::accept(bool block,
                                    const std::function<std::unique_ptr<job_body>()>& make_body) {
  return submit_job(core_, block, {}, make_body);
}

future queue::submit(const piece& copy) {
  return submit_copy(core_, true, copy).value_or(future());
}

std::optional<future> queue::try_submit(const piece& copy) {
  return submit_copy(core_, false, copy);
}

void queue::wait() {
  wait_for_service(core_);
}

}  // namespace headrace

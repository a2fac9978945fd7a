#include "flow/job.hpp"

#include "base/api_call.hpp"
#include "flow/service.hpp"

namespace headrace {
namespace detail {

std::exception_ptr job::finish() noexcept {
  body.reset();  // What the callback has captured is gone by the time anyone hears.
  std::exception_ptr thrown;
  if (state_.exchange(state::done) == state::has_completion) {
    thrown = failure_of([this] { std::exchange(completion_, nullptr)(failure); });
  }
  bell_.ring();
  release();
  return thrown;
}

bool job::needs_this_thread() const noexcept {
  return this_threads_service() == queue_;
}

void job::await(std::optional<std::chrono::nanoseconds> limit) noexcept {
  // Longer than a lone small job takes, and than waking up does.
  constexpr backoff::duration spin = std::chrono::microseconds(100);
  const auto start = std::chrono::steady_clock::now();
  for (backoff wait; !done();) {
    std::optional<backoff::duration> left;
    if (limit) left = *limit - (std::chrono::steady_clock::now() - start);
    if (left && *left <= backoff::duration{}) return;
    if (wait.pause(spin)) bell_.sleep_unless([this] { return done(); }, left);
  }
}

bool job::leave_completion(std::function<void(std::exception_ptr)>& completion) noexcept {
  completion_.swap(completion);
  state expected = state::pending;
  if (state_.compare_exchange_strong(expected, state::has_completion)) return true;
  completion_.swap(completion);
  return false;
}

namespace {

bool outcome(job* awaited, const char* name, std::optional<std::chrono::nanoseconds> limit) {
  if (awaited == nullptr) return true;
  if (!awaited->done()) {
    api_call(name, 0, [&] {
      if (limit && limit->count() <= 0) return;
      if (awaited->needs_this_thread()) {
        fail(errc::invalid_state, "a queue's callback cannot wait for one of its jobs; use then");
      }
      awaited->await(limit);
    });
    if (!awaited->done()) return false;
  }
  if (awaited->failure) std::rethrow_exception(awaited->failure);
  return true;
}

}  // namespace
}  // namespace detail

future& future::operator=(future&& other) noexcept {
  const future dropped(std::exchange(job_, std::exchange(other.job_, nullptr)));
  return *this;
}

future::~future() {
  if (job_ == nullptr || detail::forked()) return;
  if (!job_->needs_this_thread()) job_->await({});
  job_->release();
}

bool future::ready() const {
  return detail::outcome(job_, "ready", std::chrono::nanoseconds{});
}

bool future::wait_for(std::chrono::nanoseconds limit) const {
  return detail::outcome(job_, "wait_for", limit);
}

void future::wait() const {
  detail::outcome(job_, "wait", {});
}

void future::then(std::function<void(std::exception_ptr)> completion) && {
  detail::api_call("then", 0, [&] {
    if (!completion) detail::fail(errc::invalid_argument, "the function is empty");
  });
  std::exception_ptr failure;
  if (detail::job* const traded = std::exchange(job_, nullptr)) {
    const bool left = traded->leave_completion(completion);
    if (!left) failure = traded->failure;
    traded->release();
    if (left) return;
  }
  completion(failure);
}

}  // namespace headrace

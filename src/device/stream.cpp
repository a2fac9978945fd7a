#include <headrace/stream.hpp>

#include <exception>
#include <list>
#include <map>
#include <mutex>
#include <tuple>
#include <utility>

#include "base/api_call.hpp"
#include "device/handles.hpp"

namespace headrace {
namespace {

using namespace detail;

struct host_call {
  std::function<void()> function;
  std::uint64_t stream = 0;
};

/// What host functions leave behind: exceptions on their way to `synchronize`, and the functions
/// themselves. Those may own GPU resources, which cannot be released from a stream's own thread.
class leftovers {
 public:
  using call_list = std::list<host_call>;

  static leftovers& all() {
    static auto* const only = new leftovers;  // Host functions may run during exit.
    return *only;
  }

  void keep(call_list& call, std::uint64_t stream, const std::exception_ptr& failure) {
    const std::scoped_lock lock(mutex_);
    if (failure) first_failures_.try_emplace(stream, failure);
    finished_.splice(finished_.end(), call);
  }

  std::exception_ptr take_failure(std::uint64_t stream) {
    const std::scoped_lock lock(mutex_);
    const auto entry = first_failures_.extract(stream);
    return entry ? entry.mapped() : nullptr;
  }

  void destroy_finished() {
    call_list finished;  // Destroyed after the lock is released.
    const std::scoped_lock lock(mutex_);
    finished.swap(finished_);
  }

 private:
  std::mutex mutex_;
  std::map<std::uint64_t, std::exception_ptr> first_failures_;
  call_list finished_;
};

/// `argument` is a list of one call, which joins the finished ones without allocating.
void run_host_call(void* argument) noexcept {
  const std::unique_ptr<leftovers::call_list> call(static_cast<leftovers::call_list*>(argument));
  std::exception_ptr failure;
  in_host_function() = true;
  try {
    call->front().function();
  } catch (...) {
    failure = std::current_exception();
  }
  in_host_function() = false;
  leftovers::all().keep(*call, call->front().stream, failure);
}

template <class Body>
auto on_stream(const char* name, stream_handle stream, const Body& body) {
  return api_call(name, 0, [&] {
    driver& device = the_driver();
    const context_scope scope(device.context_for(stream, resolve_gpu({})));
    refuse_capture(stream);
    return body(device, device.stream_id(stream));
  });
}

stream_handle handle_of(const stream& owner, const char* name) {
  if (owner.get() == nullptr) fail(errc::invalid_state, name, ": the stream was moved from");
  return owner.get();
}

}  // namespace

int current_device() {
  return api_call("current_device", 0, [] { return resolve_gpu({}); });
}

void stream_ref::enqueue(std::function<void()> function) const {
  on_stream("enqueue", handle_, [&](driver& device, std::uint64_t id) {
    if (!function) fail(errc::invalid_argument, "the function is empty");
    leftovers::all().destroy_finished();
    auto call = std::make_unique<leftovers::call_list>();
    call->push_back({.function = std::move(function), .stream = id});
    device.call(run_host_call, call.get(), handle_);
    std::ignore = call.release();
  });
}

void stream_ref::synchronize() const {
  const auto failure = on_stream("synchronize", handle_, [&](driver& device, std::uint64_t id) {
    device.synchronize(handle_);
    leftovers::all().destroy_finished();
    return leftovers::all().take_failure(id);
  });
  if (failure) std::rethrow_exception(failure);
}

struct stream::state {
  owned_handle handle;
};

stream::stream(std::optional<int> device) {
  api_call("stream", 0, [&] {
    const context where = the_driver().primary_context(resolve_gpu(device));
    const context_scope scope(where);
    state_ = std::make_unique<state>();
    state_->handle = make_stream(where);
  });
}

stream::stream(stream&&) noexcept = default;
stream& stream::operator=(stream&&) noexcept = default;
stream::~stream() = default;

CUstream_st* stream::get() const noexcept {
  return state_ ? as_stream(state_->handle) : nullptr;
}

void stream::enqueue(std::function<void()> function) const {
  stream_ref(handle_of(*this, "enqueue")).enqueue(std::move(function));
}

void stream::synchronize() const {
  stream_ref(handle_of(*this, "synchronize")).synchronize();
}

}  // namespace headrace

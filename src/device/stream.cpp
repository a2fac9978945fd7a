#include <headrace/stream.hpp>

#include <exception>
#include <map>
#include <mutex>
#include <tuple>
#include <utility>

#include "base/api_call.hpp"
#include "device/handles.hpp"

namespace headrace {
namespace {

using namespace detail;

/// Exceptions from host functions, by stream, on their way to `synchronize`.
class stream_failures {
 public:
  static stream_failures& all() {
    static auto* const failures = new stream_failures;  // Host functions may run during exit.
    return *failures;
  }

  void keep(std::uint64_t stream, const std::exception_ptr& failure) {
    const std::scoped_lock lock(mutex_);
    first_.try_emplace(stream, failure);
  }

  std::exception_ptr take(std::uint64_t stream) {
    const std::scoped_lock lock(mutex_);
    const auto entry = first_.extract(stream);
    return entry ? entry.mapped() : nullptr;
  }

 private:
  std::mutex mutex_;
  std::map<std::uint64_t, std::exception_ptr> first_;
};

struct host_call {
  std::function<void()> function;
  std::uint64_t stream = 0;

  static void run(void* argument) noexcept {
    in_host_function() = true;
    std::unique_ptr<host_call> call(static_cast<host_call*>(argument));
    try {
      call->function();
    } catch (...) {
      stream_failures::all().keep(call->stream, std::current_exception());
    }
    call.reset();
    in_host_function() = false;
  }
};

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

void stream_ref::enqueue(std::function<void()> function) const {
  on_stream("enqueue", handle_, [&](driver& device, std::uint64_t id) {
    if (!function) fail(errc::invalid_argument, "the function is empty");
    auto call =
        std::make_unique<host_call>(host_call{.function = std::move(function), .stream = id});
    device.call(host_call::run, call.get(), handle_);
    std::ignore = call.release();
  });
}

void stream_ref::synchronize() const {
  const auto failure = on_stream("synchronize", handle_, [&](driver& device, std::uint64_t id) {
    device.synchronize(handle_);
    return stream_failures::all().take(id);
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
    state_->handle = {the_driver().create_stream(),
                      {.owner = where, .release = &driver::destroy_stream}};
  });
}

stream::stream(stream&&) noexcept = default;
stream& stream::operator=(stream&&) noexcept = default;
stream::~stream() = default;

CUstream_st* stream::get() const noexcept {
  return state_ ? static_cast<CUstream_st*>(state_->handle.get()) : nullptr;
}

void stream::enqueue(std::function<void()> function) const {
  stream_ref(handle_of(*this, "enqueue")).enqueue(std::move(function));
}

void stream::synchronize() const {
  stream_ref(handle_of(*this, "synchronize")).synchronize();
}

}  // namespace headrace

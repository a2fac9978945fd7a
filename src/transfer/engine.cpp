#include <headrace/engine.hpp>

#include <atomic>
#include <mutex>
#include <vector>

#include "base/api_call.hpp"
#include "transfer/engine_core.hpp"

namespace headrace {
namespace {

using namespace detail;

/// The engines of the free functions. They are never destroyed, so exit has nothing to tear down.
engine_core& default_engine(int gpu) {
  struct entry {
    std::mutex making;
    std::shared_ptr<engine_core> owner;
    std::atomic<engine_core*> made{nullptr};
  };
  static auto* const entries =
      new std::vector<entry>(static_cast<std::size_t>(the_driver().gpu_count()));

  entry& of_gpu = (*entries)[static_cast<std::size_t>(gpu)];
  if (of_gpu.made == nullptr) {
    const std::scoped_lock lock(of_gpu.making);
    if (!of_gpu.owner) of_gpu.owner = engine_core::make({.device = gpu});
    of_gpu.made = of_gpu.owner.get();
  }
  return *of_gpu.made;
}

engine_core& live(const std::shared_ptr<engine_core>& core) {
  if (!core) fail(errc::invalid_state, "the engine was moved from");
  return *core;
}

}  // namespace

void copy(void* dst, const void* src, std::size_t bytes, stream_ref stream) {
  api_call("copy", bytes, [&] {
    if (bytes == 0) return;
    const copy_request request = check_copy(dst, src, bytes, stream, {});
    default_engine(request.gpu).copy(request);
  });
}

transfer copy_async(void* dst, const void* src, std::size_t bytes, stream_ref stream) {
  return api_call("copy_async", bytes, [&] {
    if (bytes == 0) return transfer();
    const copy_request request = check_copy(dst, src, bytes, stream, {});
    return transfer(default_engine(request.gpu).copy_async(request));
  });
}

engine_stats stats(std::optional<int> device) {
  return api_call("stats", 0, [&] { return default_engine(resolve_gpu(device)).stats(); });
}

engine::engine(const engine_options& options) {
  api_call("engine", 0, [&] {
    core_ = engine_core::make(options);
    core_->warm_up();
  });
}

engine::engine(engine&&) noexcept = default;
engine& engine::operator=(engine&&) noexcept = default;
engine::~engine() = default;

void engine::copy(void* dst, const void* src, std::size_t bytes, stream_ref stream) {
  api_call("copy", bytes, [&] {
    engine_core& core = live(core_);
    if (bytes != 0) core.copy(check_copy(dst, src, bytes, stream, core.gpu()));
  });
}

transfer engine::copy_async(void* dst, const void* src, std::size_t bytes, stream_ref stream) {
  return api_call("copy_async", bytes, [&] {
    engine_core& core = live(core_);
    if (bytes == 0) return transfer();
    return transfer(core.copy_async(check_copy(dst, src, bytes, stream, core.gpu())));
  });
}

engine_stats engine::stats() const {
  return api_call("stats", 0, [this] { return live(core_).stats(); });
}

}  // namespace headrace

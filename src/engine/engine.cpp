/// The public `engine`, except for its copy functions, which are with each kind in `copies/`.
#include <headrace/engine.hpp>

#include "driver/api_call.hpp"
#include "engine/engine_core.hpp"
#include "memory/page_pool.hpp"
#include "memory/pinned_store.hpp"

namespace headrace {

using namespace detail;

engine_core& engine_access::core_of(const engine& chosen) {
  if (!chosen.core_) fail(errc::invalid_state, "the engine was moved from");
  return *chosen.core_;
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

engine_stats engine::stats() const {
  return api_call("stats", 0, [this] { return engine_access::core_of(*this).stats(); });
}

engine_stats stats(std::optional<int> device) {
  return api_call("stats", 0, [&] {
    const int gpu = resolve_gpu(device);
    engine_stats counts = default_engine(gpu).stats();
    counts.pinned_bytes = pinned_bytes_for(gpu);
    counts.cached_bytes = the_page_pool().kept_bytes();
    counts.parked_bytes = store_account_for(gpu).raw_bytes;
    counts.packed_bytes = store_account_for(gpu).stored_bytes;
    return counts;
  });
}

}  // namespace headrace

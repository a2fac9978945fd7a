#include "copies/park/channel_pool.hpp"

#include <headrace/error.hpp>

namespace headrace::detail {

channel_pool::lease channel_pool::acquire(const context_scope& scope, stream_handle stream) {
  const std::uint64_t id = the_driver().stream_id(stream);
  lease taken;
  // A locked place is skipped, since its thread may be blocked behind a stalled stream.
  const auto take_if = [&](const auto& suits) {
    for (place& each : places_) {
      std::unique_lock lock(each.mutex, std::try_to_lock);
      if (!lock || !suits(each)) continue;
      each.stream_id = id;
      each.last_used = clock::now();
      taken.lock_ = std::move(lock);
      taken.held_ = &each.held;
      return true;
    }
    return false;
  };
  if (take_if([id](const place& each) { return each.held && each.stream_id == id; }) ||
      take_if([](const place& each) { return each.held && each.held->idle(); }) ||
      !take_if([](const place& each) { return !each.held; })) {
    return taken;
  }
  try {
    *taken.held_ = std::make_unique<channel>(scope);
  } catch (const error& cause) {
    if (cause.code() != errc::out_of_memory) throw;
  }
  return taken;
}

bool channel_pool::release_unused(clock::time_point time) {
  bool others_remain = false;
  for (place& each : places_) {
    // Reading the time first keeps this from locking a channel that a call is about to need.
    if (each.last_used.load() > time) {
      others_remain = true;
      continue;
    }
    std::unique_ptr<channel> released;
    const std::unique_lock lock(each.mutex, std::try_to_lock);
    if (lock && each.held && each.held->idle()) released = std::move(each.held);
    if (lock && !each.held) each.last_used = clock::time_point{};
    others_remain = others_remain || !lock || each.held;
  }
  return others_remain;
}

}  // namespace headrace::detail

#include "copies/park/channel.hpp"

#include <algorithm>
#include <utility>

namespace headrace::detail {
namespace {

/// Parcels take whole units, so that the list of uses stays short. The last unit has the progress.
constexpr std::size_t scratch_unit_bytes = 1 * MiB;
constexpr std::size_t scratch_ring_bytes = channel::scratch_bytes - scratch_unit_bytes;

}  // namespace

shared_event record_event(const context_scope& scope, stream_handle stream) {
  shared_event made = make_event(scope);
  the_driver().record(made.get(), stream);
  return made;
}

channel::channel(const context_scope& scope)
    : owner_(scope.ctx()), stream_(make_stream(scope, stream_kind::non_blocking)) {
  driver& device = the_driver();
  scratch_ = static_cast<std::byte*>(device.allocate_in_order(scratch_bytes, stream()));
  try {
    constexpr unsigned long long zero = 0;
    device.copy(progress(), &zero, sizeof zero, stream());
    uses_.push_back({.range = {.size = scratch_ring_bytes}, .done = record_event(scope, stream())});
  } catch (...) {
    device.free_in_order(scratch_, stream());
    throw;
  }
}

channel::~channel() {
  if (!may_release()) return;
  try {
    driver& device = the_driver();
    if (!device.alive(owner_)) return;
    const context_scope scope(owner_);
    const bool was_idle = idle();
    for (const use& each : uses_) device.wait_event(each.done.get(), stream());
    device.free_in_order(scratch_, stream());
    if (was_idle) device.synchronize(stream());  // Only then does the driver release the memory.
  } catch (const std::exception&) {              // NOLINT(bugprone-empty-catch): the GPU has failed
  }
}

unsigned long long* channel::progress() const noexcept {
  return reinterpret_cast<unsigned long long*>(scratch_ + scratch_ring_bytes);
}

std::byte* channel::begin_parcel(std::size_t bytes, stream_handle writer) {
  bytes = round_up(bytes, scratch_unit_bytes);
  latest_ = {.offset = latest_.end() + bytes <= scratch_ring_bytes ? latest_.end() : 0,
             .size = bytes};
  for (const use& each : uses_) {
    if (each.range.overlaps(latest_)) the_driver().wait_event(each.done.get(), writer);
  }
  return scratch_ + latest_.offset;
}

void channel::end_parcel(shared_event done) {
  // A parcel starts where another has ended, so it can cover only the front of an earlier one.
  std::erase_if(uses_, [this](const use& each) { return latest_.contains(each.range); });
  for (use& each : uses_) {
    if (!each.range.overlaps(latest_)) continue;
    each.range = {.offset = latest_.end(), .size = each.range.end() - latest_.end()};
  }
  uses_.push_back({.range = latest_, .done = std::move(done)});
}

bool channel::idle() const {
  return std::ranges::all_of(uses_,
                             [](const use& each) { return the_driver().reached(each.done.get()); });
}

}  // namespace headrace::detail

#include "copies/park/parked_data.hpp"

#include <algorithm>
#include <utility>

#include "copies/park/parking_lot.hpp"

namespace headrace::detail {

parked_data::parked_data(std::shared_ptr<parking_lot> home, std::vector<parked_array> sources)
    : lot(std::move(home)), arrays(std::move(sources)) {
  for (const parked_array& each : arrays) raw_bytes += each.bytes;
  if (!lot) return;
  std::atomic<std::size_t>& total = store_account_for(lot->owner().gpu).raw_bytes;
  total += raw_bytes;
  counted_ = {&total, {.bytes = raw_bytes}};
}

std::size_t parked_data::unpacked_bytes() const noexcept {
  std::size_t bytes = 0;
  for (const parked_array& each : arrays) bytes += round_up(each.bytes, cell_bytes);
  return bytes;
}

std::vector<view> parked_data::unpacked_views() const {
  std::vector<view> views;
  views.reserve(arrays.size());
  std::byte* next = unpacked.on_host();
  for (const parked_array& each : arrays) {
    views.push_back(each.dense_at(next));
    next += round_up(each.bytes, cell_bytes);
  }
  return views;
}

void parked_data::begin_use() noexcept {
  const std::scoped_lock lock(mutex_);
  ++uses_;
}

void parked_data::end_use() noexcept {
  const std::scoped_lock lock(mutex_);
  if (--uses_ != 0 || trimmed_.exchange(true)) return;
  for (parcel& each : parcels) {
    const std::size_t bytes = each.bytes();
    lot->predictor().note(each.plan, bytes);
    each.body.shrink(bytes);
    each.overflow.shrink(bytes - std::min(bytes, each.body_bytes));
  }
}

}  // namespace headrace::detail

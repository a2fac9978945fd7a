#include "copies/park/park_call.hpp"

#include <algorithm>
#include <utility>

#include <headrace/array_copy.hpp>

#include "base/fail.hpp"

namespace headrace::detail {
namespace {

/// Below this size, a kernel and two events take longer than packing saves.
constexpr std::size_t worth_packing_bytes = 1 * MiB;

std::uintptr_t as_number(const std::byte* address) {
  return reinterpret_cast<std::uintptr_t>(address);
}

parcel_task task_for(const parcel& next, const std::byte* body, const std::byte* overflow) {
  return {.body = as_number(body),
          .overflow = as_number(overflow),
          .body_bytes = static_cast<std::uint32_t>(next.body_bytes),
          .tiles = static_cast<std::uint32_t>(next.plan.tiles)};
}

}  // namespace

park_call::park_call(int gpu, stream_ref stream, std::span<const view> arrays,
                     std::span<const checked_array> checked)
    : stream_(stream),
      arrays_(arrays),
      checked_(checked),
      scope_(the_driver().context_for(stream_, gpu)),
      lot_(parking_lot::of(gpu)),
      engine_(default_engine(gpu)) {
  if (scope_.ctx().gpu != gpu) {
    fail(errc::invalid_argument, "the arrays are on GPU ", gpu, " and the stream on GPU ",
         scope_.ctx().gpu, "; use a stream of the arrays' GPU");
  }
  refuse_capture(stream_);
}

std::shared_ptr<parked_data> park_call::park() {
  const auto data = std::make_shared<parked_data>(
      lot_, std::vector<parked_array>(checked_.begin(), checked_.end()));
  if (data->raw_bytes >= worth_packing_bytes && scope_.ctx().primary) {
    kernels_ = engine_.kernels_for(scope_);
    if (kernels_ != nullptr) channel_ = lot_->channels().acquire(scope_, stream_);
  }
  // Frees memory, and lets the predictor learn from the parcels that have arrived.
  lot_->collect();
  if (!channel_) {
    const pinned_store::request whole{.bytes = data->unpacked_bytes()};
    data->unpacked = std::move(lot_->allocate({&whole, 1}).front());
    run(data, [&] {
      copy_unpacked(*data, direction::download);
      return data->stored = record_event(scope_, stream_);
    });
    return data;
  }

  std::vector<pinned_store::request> requests;
  for (parcel_plan& plan : plan_parcels(data->arrays)) {
    const std::size_t body = lot_->predictor().predict(plan);
    const std::size_t most = plan.most_bytes();
    requests.push_back({.bytes = body});
    requests.push_back(
        {.bytes = most - std::min(most, body), .kind = pinned_store::lifetime::brief});
    data->parcels.push_back({.plan = std::move(plan), .body_bytes = body});
  }
  std::vector<pinned_store::allocation> memory = lot_->allocate(requests);
  for (std::size_t n = 0; n < data->parcels.size(); ++n) {
    data->parcels[n].body = std::move(memory[2 * n]);
    data->parcels[n].overflow = std::move(memory[(2 * n) + 1]);
  }
  run(data, [&] {
    for (const parcel& each : data->parcels) pack(*data, each);
    return data->stored;
  });
  return data;
}

void park_call::fetch(const std::shared_ptr<parked_data>& data) {
  driver& device = the_driver();
  lot_->collect();
  if (!data->parcels.empty()) {
    kernels_ = engine_.kernels_for(scope_);
    if (kernels_ == nullptr) {
      fail(errc::invalid_state, "the arrays are packed, and the stream's context cannot run ",
           "Headrace's kernels; fetch in a primary context that has some free memory");
    }
    if (scope_.ctx().primary) channel_ = lot_->channels().acquire(scope_, stream_);
  }
  run(data, [&] {
    const bool has_arrived = data->is_trimmed() || device.reached(data->stored.get());
    stream_handle reader = channel_ ? channel_->stream() : stream_;
    if (!has_arrived) device.wait_event(data->stored.get(), reader);
    if (data->parcels.empty()) copy_unpacked(*data, direction::upload);
    shared_event done;
    for (const parcel& each : data->parcels) done = unpack(*data, each, has_arrived);
    return done ? done : record_event(scope_, stream_);
  });
}

template <class Queue>
void park_call::run(const std::shared_ptr<parked_data>& data, const Queue& queue) {
  driver& device = the_driver();
  if (!data->parcels.empty()) {
    ++engine_.counts().copies;
    engine_.counts().direct_bytes += data->raw_bytes;
    for (std::size_t n = 0; n < checked_.size(); ++n) {
      layouts_.push_back(data->arrays[n].layout_of(checked_[n]));
    }
  }
  const std::uint64_t stream_id = device.stream_id(stream_);
  data->begin_use();
  try {
    const shared_event done = queue();
    lot_->add(stream_id, {.data = data, .done = done, .unpacked_copy = std::move(unpacked_copy_)});
  } catch (...) {
    // The queued work must be over before the memory is freed. The use is never ended, since that
    // would trim parcels that may be incomplete.
    device.synchronize(stream_);
    if (channel_) {
      device.synchronize(channel_->stream());
      channel_.discard();
    }
    throw;
  }
}

void park_call::pack(parked_data& data, const parcel& next) {
  std::byte* const scratch = channel_->begin_parcel(next.body_bytes, stream_);
  parcel_task common = task_for(next, scratch, next.overflow.on_device());
  common.progress = channel_->progress();
  for (const parcel_task& task : plan_launches(next.plan, common, data.arrays, layouts_)) {
    kernels_->pack_parcel(task, stream_);
  }
  order(stream_, channel_->stream());
  the_driver().copy(next.body.on_host(), scratch, next.body_bytes, channel_->stream());
  data.stored = record_event(scope_, channel_->stream());
  channel_->end_parcel(data.stored);
}

/// The kernel reads from the host whatever no DMA has brought: the overflow of a parcel whose size
/// is not known yet, and without a channel the whole parcel.
shared_event park_call::unpack(const parked_data& data, const parcel& next, bool has_arrived) {
  parcel_task common = task_for(next, next.body.on_device(), next.overflow.on_device());
  if (channel_) {
    const std::size_t bytes = has_arrived ? next.bytes() : next.body_bytes;
    const std::size_t in_body = std::min(bytes, next.body_bytes);
    std::byte* const scratch = channel_->begin_parcel(bytes, channel_->stream());
    the_driver().copy(scratch, next.body.on_host(), in_body, channel_->stream());
    common.body = as_number(scratch);
    if (bytes != in_body) {
      the_driver().copy(scratch + in_body, next.overflow.on_host(), bytes - in_body,
                        channel_->stream());
      common.overflow = as_number(scratch + in_body);
    }
    order(channel_->stream(), stream_);
  }
  for (const parcel_task& task : plan_launches(next.plan, common, data.arrays, layouts_)) {
    kernels_->unpack_parcel(task, stream_);
  }
  shared_event done = record_event(scope_, stream_);
  if (channel_) channel_->end_parcel(done);
  return done;
}

void park_call::copy_unpacked(const parked_data& data, direction dir) {
  const std::vector<view> on_host = data.unpacked_views();
  std::vector<view_pair> pairs;
  for (std::size_t n = 0; n < arrays_.size(); ++n) {
    if (data.arrays[n].bytes == 0) continue;
    pairs.push_back(dir == direction::upload ? view_pair{.dst = arrays_[n], .src = on_host[n]}
                                             : view_pair{.dst = on_host[n], .src = arrays_[n]});
  }
  unpacked_copy_ = copy_async(pairs, stream_);
}

void park_call::order(stream_handle first, stream_handle waiting) {
  the_driver().wait_event(record_event(scope_, first).get(), waiting);
}

}  // namespace headrace::detail

#include "flows/pipeline/pipeline_gpu.hpp"

#include <algorithm>
#include <limits>

#include "copies/plain.hpp"
#include "driver/host_calls.hpp"
#include "flows/common/failures.hpp"

namespace headrace::detail {

pipeline_gpu::pipeline_gpu(const pipeline_slots& slots, pipeline_log& log)
    : slots_(slots), resources_(slots.resources), log_(log), transfers_(slots.plan.slots) {
  for (const column& each : slots.operands.columns) {
    used_[uploading] = used_[uploading] || each.uploaded();
    used_[downloading] = used_[downloading] || each.downloaded();
  }
  take_host_call_failure(resources_.stream(computing));  // Discards one left by a failed run.
}

std::array<event_handle, 2> pipeline_gpu::predecessors(gpu_stage which, std::size_t chunk) const {
  const bool follows = which != uploading && used_[which - 1];
  return {follows ? end_of(static_cast<gpu_stage>(which - 1), chunk) : nullptr,
          chunk != 0 ? end_of(which, chunk - 1) : nullptr};
}

/// A timed event stalls its stream for some microseconds. So work that has to wait gets no start
/// event, and is timed from the end of what it waits for. A device that serves commands in issue
/// order may start the work later than that, so there the start is always recorded.
template <class Work>
void pipeline_gpu::queue_stage(gpu_stage which, std::size_t chunk, const Work& work) {
  if (!used_[which]) return;
  driver& device = the_driver();
  stream_handle stream = resources_.stream(which);
  stage_events& own = resources_.events(chunk, which);
  const auto before = predecessors(which, chunk);  // The previous stage, and the previous chunk.
  own.start_recorded = slots_.engine.settings().info.serves_in_issue_order ||
                       std::ranges::all_of(before, [&](event_handle event) {
                         return event == nullptr || device.reached(event);
                       });
  if (before[0] != nullptr) device.wait_event(before[0], stream);
  if (own.start_recorded) device.record(own.start.get(), stream);
  work();
  device.record(own.end.get(), stream);
}

double pipeline_gpu::busy_seconds(gpu_stage which, std::size_t chunk) const {
  const stage_events& own = resources_.events(chunk, which);
  // The stage began at the latest of these events.
  double least = std::numeric_limits<double>::max();
  for (event_handle start : own.start_recorded ? std::array<event_handle, 2>{own.start.get()}
                                               : predecessors(which, chunk)) {
    if (start != nullptr) {
      least = std::min(least, the_driver().seconds_between(start, own.end.get()));
    }
  }
  return std::max(least, 0.0);
}

void pipeline_gpu::queue_copies(gpu_stage which, const chunk& current) {
  stream_handle stream = resources_.stream(which);
  pieces_.clear();
  for (std::size_t nth = 0; nth < slots_.columns(); ++nth) {
    const column& each = slots_.at(nth);
    if (!(which == uploading ? each.uploaded() : each.downloaded())) continue;
    std::byte* const in_slot = slots_.in_slot(nth, current.index);
    std::byte* const host = in_slot != nullptr ? in_slot : slots_.in_array(nth, current);
    std::byte* const gpu = slots_.on_gpu(nth, current.index);
    const piece next{.dst = which == uploading ? gpu : host,
                     .src = which == uploading ? host : gpu,
                     .bytes = current.rows * each.row_bytes()};
    if (slots_.plan.columns[nth].by_engine) {
      transfers_[slots_.slot_of(current.index)].push_back(
          start_within_flow(slots_.engine, next, stream));
    } else {
      pieces_.push_back(next);
    }
  }
  if (!pieces_.empty()) the_driver().copy_pieces(pieces_, stream);
}

void pipeline_gpu::copy(gpu_stage which, const chunk& current) {
  queue_stage(which, current.index, [&] { queue_copies(which, current); });
}

void pipeline_gpu::launch(const chunk& current) {
  views_.clear();
  for (std::size_t nth = 0; nth < slots_.columns(); ++nth) {
    views_.push_back(slots_.at(nth).rows_at(slots_.on_gpu(nth, current.index), current.rows));
  }
  queue_stage(computing, current.index,
              [&] { slots_.launch(resources_.stream(computing), views_, current); });
}

bool pipeline_gpu::computed(std::size_t chunk) const {
  return the_driver().reached(end_of(computing, chunk));
}

bool pipeline_gpu::try_finish(std::size_t chunk) {
  driver& device = the_driver();
  const std::size_t slot = slots_.slot_of(chunk);
  if (!device.reached(end_of(used_[downloading] ? downloading : computing, chunk))) return false;
  for (const auto& each : transfers_[slot]) each->wait();
  transfers_[slot].clear();
  rethrow_host_call_failure(resources_.stream(computing));

  constexpr std::array names{pipeline_stage::upload, pipeline_stage::compute,
                             pipeline_stage::download};
  for (const gpu_stage which : {uploading, computing, downloading}) {
    if (!used_[which]) continue;
    const double seconds = busy_seconds(which, chunk);
    event_handle end = end_of(which, chunk);
    const double ended =
        log_.keeps_timeline() ? device.seconds_between(resources_.origin(), end) : 0;
    log_.add({.which = names[which],
              .chunk = chunk,
              .start_seconds = ended - seconds,
              .seconds = seconds});
  }
  return true;
}

void pipeline_gpu::drain() noexcept {
  transfers_.clear();
  for (const gpu_stage which : {uploading, computing, downloading}) {
    drain_after_failure(resources_.stream(which));
  }
}

}  // namespace headrace::detail

#include "profile/analysis/activity.hpp"

#include <algorithm>

namespace profile {

void busy_times::add(const event& next) {
  if (!stretches_.empty() && next.start <= stretches_.back().end) {
    stretches_.back().end = std::max(stretches_.back().end, next.end);
    return;
  }
  std::int64_t earlier = 0;
  if (!stretches_.empty()) {
    earlier = stretches_.back().earlier + stretches_.back().end - stretches_.back().start;
  }
  stretches_.push_back({.start = next.start, .end = next.end, .earlier = earlier});
}

std::int64_t busy_times::before(std::int64_t time) const {
  const auto later = std::ranges::upper_bound(stretches_, time, {}, &stretch::start);
  if (later == stretches_.begin()) return 0;
  const stretch& last = *(later - 1);
  return last.earlier + std::min(time, last.end) - last.start;
}

void gpu_activity::add(const event& piece) {
  work.push_back(&piece);
  ends.push_back(piece.end);
  if (piece.kind == event_kind::kernel) kernels.add(piece);
  if (piece.crosses_link()) link.add(piece);
}

activity::activity(const trace& whole, std::span<const event> events) : run(whole) {
  std::int64_t first = INT64_MAX;
  std::int64_t last = 0;
  for (const event& each : events) {
    if (each.is_work()) {
      work_by_id_.try_emplace(each.correlation, &each);
      all.add(each);
      gpus[each.gpu].add(each);
    } else {
      calls.push_back(&each);
      threads[each.lane].push_back(&each);
      if (each.kind == event_kind::copy_call || each.kind == event_kind::launch ||
          each.kind == event_kind::other_call) {
        calls_by_id_.try_emplace(each.correlation, &each);
      }
    }
    if (each.kind != event_kind::startup) first = std::min(first, each.start);
    last = std::max(last, each.end);
  }
  std::ranges::sort(all.ends);
  for (auto& [number, gpu] : gpus) std::ranges::sort(gpu.ends);
  seconds = in_seconds(last - std::min(first, last));
}

const event* activity::work_of(const event& call) const {
  const auto found = work_by_id_.find(call.correlation);
  return found != work_by_id_.end() ? found->second : nullptr;
}

const event* activity::call_of(const event& piece) const {
  const auto found = calls_by_id_.find(piece.correlation);
  return found != calls_by_id_.end() ? found->second : nullptr;
}

const gpu_activity& activity::gpu_of(const event& subject) const {
  const event* const piece = subject.is_work() ? &subject : work_of(subject);
  return piece != nullptr ? gpus.at(piece->gpu) : all;
}

double activity::exposed(const event& subject, std::int64_t start) const {
  start = std::clamp(start, subject.start, subject.end);
  return in_seconds(subject.end - start) -
         gpu_of(subject).kernels.seconds_within(start, subject.end);
}

event activity::copy_facts(const event& call) const {
  if (call.kind != event_kind::copy_call) return {};
  event facts = call;
  const event* const copy = work_of(call);
  if (facts.way == direction::unknown && copy != nullptr) {
    facts.way = copy->way;
    facts.memory = copy->memory;
    facts.bytes = copy->bytes;
  }
  return facts;
}

std::int64_t activity::turn_of(const event& call) const {
  // The GPU's times are converted to the host's clock, and are a little off.
  constexpr std::int64_t slack = 200'000;
  const event* const own = work_of(call);
  if (own == nullptr || own->start > call.end + slack) return call.start;  // It was only queued.
  const std::vector<std::int64_t>& ends = gpu_of(*own).ends;
  const auto later = std::ranges::upper_bound(ends, own->start);
  if (later == ends.begin()) return call.start;
  return std::clamp(*(later - 1), call.start, call.end);
}

}  // namespace profile

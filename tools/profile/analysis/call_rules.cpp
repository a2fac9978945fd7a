// Time lost in calls that move no data.
#include <algorithm>
#include <set>

#include "profile/analysis/rules.hpp"

namespace profile {
namespace {

/// A call that only queues something, and so should return at once.
bool is_quick(const activity& process, const event& call) {
  if (call.kind == event_kind::launch || call.kind == event_kind::other_call ||
      call.kind == event_kind::stream_wait) {
    return true;
  }
  return process.copy_facts(call).memory == host_memory::pinned && process.is_async(call);
}

/// The time in which two threads or more were inside the driver, other than to wait for the GPU.
busy_times crowded_times(const activity& process) {
  busy_times crowded;
  std::int64_t busy_until = 0;
  for (const event* call : process.calls) {
    const bool parked = call->kind == event_kind::copy_call &&
                        2 * (process.turn_of(*call) - call->start) > call->duration();
    if (call->kind == event_kind::wait || parked) continue;
    if (call->start < busy_until) {
      crowded.add({.start = call->start, .end = std::min(call->end, busy_until)});
    }
    busy_until = std::max(busy_until, call->end);
  }
  return crowded;
}

/// What each function takes when nothing is in its way.
std::unordered_map<std::uint32_t, double> usual_seconds(const event_list& calls,
                                                        const busy_times& crowded) {
  struct samples {
    std::vector<std::int64_t> alone;
    std::vector<std::int64_t> all;
  };
  std::unordered_map<std::uint32_t, samples> by_name;
  for (const event* call : calls) {
    samples& of_name = by_name[call->name];
    of_name.all.push_back(call->duration());
    if (crowded.seconds_within(call->start, call->end) == 0) {
      of_name.alone.push_back(call->duration());
    }
  }
  std::unordered_map<std::uint32_t, double> usual;
  for (auto& [name, taken] : by_name) {
    std::ranges::sort(taken.alone);
    std::ranges::sort(taken.all);
    usual[name] = in_seconds(taken.alone.size() >= 20 ? taken.alone[taken.alone.size() / 2]
                                                      : taken.all[taken.all.size() / 20]);
  }
  return usual;
}

}  // namespace

void judge_contention(const activity& process, const ledger& blame) {
  if (process.threads.size() < 2) return;
  event_list quick;
  std::ranges::copy_if(process.calls, std::back_inserter(quick),
                       [&process](const event* call) { return is_quick(process, *call); });
  const busy_times crowded = crowded_times(process);
  const auto usual = usual_seconds(quick, crowded);

  std::vector<charge> slowed;
  std::set<std::uint32_t> threads;
  std::size_t doubled = 0;
  for (const event* call : quick) {
    const double shared = crowded.seconds_within(call->start, call->end);
    if (shared == 0) continue;
    const double took = in_seconds(call->duration());
    const double ideal = std::min(took, usual.at(call->name));
    // A launch also blocks when the GPU is far behind, and then no time is lost.
    const double lost = std::min({took - ideal, shared, process.exposed(*call)});
    slowed.push_back(
        {.why = cause::contention, .call = call, .took = took, .ideal = ideal, .lost = lost});
    threads.insert(call->lane);
    if (took > 2 * ideal) ++doubled;
  }
  if (doubled < std::max<std::size_t>(20, slowed.size() / 4)) return;
  for (charge& each : slowed) {
    each.lost /= static_cast<double>(threads.size());  // They lose it side by side.
    blame(each);
  }
}

// A pin that follows a release could have used the memory that was released.
void judge_pinning(const activity& process, const ledger& blame) {
  event_list released;
  std::vector<charge> repeats;
  for (const event* call : process.calls) {
    if (call->kind == event_kind::unpin) released.push_back(call);
    if (call->kind != event_kind::pin || released.empty()) continue;
    const event& release = *released.back();
    released.pop_back();
    repeats.push_back({.why = cause::repeated_pinning,
                       .call = call,
                       .bytes = call->bytes,
                       .took = in_seconds(call->duration() + release.duration()),
                       .lost = process.exposed(*call) + process.exposed(release)});
  }
  if (repeats.size() >= 3) std::ranges::for_each(repeats, blame);
}

}  // namespace profile

// Why single copies, and runs of them, took longer than the link needs.
#include <algorithm>

#include "profile/analysis/rules.hpp"

namespace profile {
namespace {

constexpr std::size_t shortest_run = 16;

void judge_large_copy(const activity& process, const event& call, const event& copy,
                      const ledger& blame) {
  if (copy.memory != host_memory::pageable) return;
  const std::int64_t turn = process.turn_of(call);
  const double ideal = process.run.link.seconds_for(copy.way, copy.bytes);
  const double took = in_seconds(call.end - turn);
  if (took < 1.5 * ideal) return;
  blame({.why = copy.untouched ? cause::untouched_pages : cause::pageable_copies,
         .call = &call,
         .bytes = copy.bytes,
         .took = took,
         .ideal = ideal,
         .lost = std::max(0.0, process.exposed(call, turn) - ideal)});
}

/// Sharing the link with a copy or two is no fault.
void judge_pinned_work(const activity& process, const event& work, const ledger& blame) {
  if (!work.crosses_link() || work.memory != host_memory::pinned) return;
  const double ideal = process.run.link.seconds_for(work.way, work.bytes);
  const double took = in_seconds(work.duration());
  if (took < 4 * ideal) return;
  const event* const call = process.call_of(work);
  blame({.why = cause::slow_pinned_copies,
         .call = call != nullptr ? call : &work,
         .bytes = work.bytes,
         .took = took,
         .ideal = ideal,
         .lost = std::max(0.0, process.exposed(work) - ideal)});
}

std::string_view line_of(const activity& process, const event& call) {
  const call_site& site = process.run.sites[call.site];
  return site.empty() ? std::string_view() : std::string_view(site.front());
}

/// Whether a copy and the next call are one blocking copy to the programmer, as in `.item()`.
bool is_awaited_by(const activity& process, const event& call, const event& next) {
  const bool sampled = call.site != 0 && next.site != 0;
  return process.run.names[next.name] == "cuStreamSynchronize" && next.start - call.end < 200'000 &&
         (!sampled || line_of(process, call) == line_of(process, next));
}

/// A copy that spent most of its time behind kernels.
void judge_wait(const activity& process, const event& call, const event* next, std::uint64_t bytes,
                const ledger& blame) {
  event whole = call;
  if (next != nullptr && is_awaited_by(process, call, *next)) whole.end = next->end;
  const double waited =
      process.gpu_of(call).kernels.seconds_within(whole.start, process.turn_of(whole));
  const double took = in_seconds(whole.duration());
  if (waited < 100e-6 || waited < took / 2) return;
  blame({.why = cause::waiting_for_kernels,
         .call = &call,
         .bytes = bytes,
         .took = took,
         .ideal = took - waited,
         .lost = waited});
}

/// Small copies of a thread in one direction, with nothing but waits between them. If they are too
/// few to merge, those for which the thread waited are round trips.
class small_run {
 public:
  small_run(const activity& process, const ledger& blame) : process_(process), blame_(blame) {}

  void add_copy(const event& call, const event& copy) {
    if (copy.way != way_) finish();
    way_ = copy.way;
    // A queued copy costs the longer of its call and its turn on the copy engine.
    const event* const work = process_.work_of(call);
    const std::int64_t turn = copies_.empty() ? process_.turn_of(call) : call.start;
    const bool blocks = !process_.is_async(call) ||
                        (copy.way == direction::download && copy.memory == host_memory::pageable);
    const double on_gpu = work != nullptr ? process_.exposed(*work) : 0;
    copies_.push_back({.why = blocks ? cause::round_trips : cause::small_copies,
                       .call = &call,
                       .bytes = copy.bytes,
                       .took = std::max(process_.exposed(call, turn), on_gpu)});
  }

  /// PyTorch, for one, waits after every copy. A longer wait is for something else.
  void add_wait(const event& call) {
    if (copies_.empty() || call.duration() > 200'000) return;
    copies_.back().why = cause::round_trips;
    copies_.back().took += process_.exposed(call);
  }

  void finish() {
    const bool mergeable = copies_.size() >= shortest_run;
    const double latency = process_.run.link.latency;
    for (charge& each : copies_) {
      if (mergeable) {
        each.why = cause::small_copies;
        each.ideal = process_.run.link.seconds_for(way_, each.bytes) - latency +
                     (latency / static_cast<double>(copies_.size()));
      }
      each.lost = std::max(0.0, each.took - each.ideal);
      if (mergeable || each.why == cause::round_trips) blame_(each);
    }
    copies_.clear();
  }

 private:
  const activity& process_;
  const ledger& blame_;
  direction way_ = direction::unknown;
  std::vector<charge> copies_;
};

}  // namespace

void judge_copies(const activity& process, const ledger& blame) {
  for (const event* piece : process.all.work) judge_pinned_work(process, *piece, blame);
  for (const auto& [thread, calls] : process.threads) {
    small_run run(process, blame);
    for (auto next = calls.begin(); next != calls.end();) {
      const event* const call = *next++;
      const event copy = process.copy_facts(*call);
      if (copy.crosses_link()) {
        judge_wait(process, *call, next != calls.end() ? *next : nullptr, copy.bytes, blame);
        if (copy.bytes < small_copy_bytes) {
          run.add_copy(*call, copy);
        } else {
          judge_large_copy(process, *call, copy, blame);
        }
      } else if (call->kind == event_kind::wait) {
        run.add_wait(*call);
      } else if (call->kind == event_kind::launch) {
        run.finish();
      }
    }
    run.finish();
  }
}

// CUDA starts inside the first call that needs it. If that line of the program is a copy, as
// `.cuda()` often is, whoever times the line blames the copy.
void judge_startup(const activity& process, const ledger& blame) {
  for (const auto& [thread, calls] : process.threads) {
    const event* first = nullptr;
    for (const event* call : calls) {
      if (first != nullptr && line_of(process, *call) != line_of(process, *first)) first = nullptr;
      if (first == nullptr && call->kind == event_kind::startup &&
          !line_of(process, *call).empty()) {
        first = call;
      }
      const event copy = process.copy_facts(*call);
      if (first == nullptr || !copy.crosses_link()) continue;
      blame({.why = cause::waiting_for_startup,
             .call = call,
             .bytes = copy.bytes,
             .took = in_seconds(call->end - first->start),
             .ideal = in_seconds(call->duration()),
             .lost = in_seconds(call->start - first->start)});
      first = nullptr;
    }
  }
}

}  // namespace profile

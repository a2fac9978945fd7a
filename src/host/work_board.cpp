#include "host/work_board.hpp"

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <utility>
#include <vector>

namespace headrace::detail {

/// The counts of a place go on rising from one loop to the next, so a worker that is late cannot
/// mistake the next loop for the last. It reads nothing else before it has claimed a part.
class work_board::loops final : public task {
 public:
  struct place {
    alignas(128) std::atomic<std::uint64_t> claimed{0};
    std::atomic<std::uint64_t> limit{0};
    std::atomic<std::uint64_t> rank{0};
    std::uint64_t first = 0;
    alignas(128) std::atomic<std::uint64_t> ended{0};
    alignas(128) std::atomic<bool> done{true};
    interval ran{};
  };

  loops(std::size_t count, body run) : places(count), run_(std::move(run)) {}

  [[nodiscard]] place* oldest_waiting() noexcept {
    place* oldest = nullptr;
    for (place& each : places) {
      if (each.claimed < each.limit && (oldest == nullptr || each.rank < oldest->rank)) {
        oldest = &each;
      }
    }
    return oldest;
  }

  bool step() noexcept override {
    while (place* const loop = oldest_waiting()) {
      for (std::uint64_t part = loop->claimed; part < loop->limit;) {
        if (!loop->claimed.compare_exchange_weak(part, part + 1)) continue;
        run_part(*loop, part - loop->first);
        return true;
      }
    }
    return false;
  }

  std::vector<place> places;
  std::uint64_t started = 0;

 private:
  void run_part(place& loop, std::size_t part) noexcept {
    const std::uint64_t limit = loop.limit;
    if (part == 0) loop.ran.start = clock::now();
    run_(static_cast<std::size_t>(&loop - places.data()), part);
    if (++loop.ended != limit) return;
    loop.ran.end = clock::now();
    loop.done = true;
  }

  body run_;
};

work_board::work_board(std::size_t places, body run, worker_pool* pool, int workers)
    : loops_(std::make_shared<loops>(places, std::move(run))),
      pool_(pool),
      workers_(pool != nullptr ? std::clamp(workers, 0, pool->size()) : 0) {}

void work_board::start(std::size_t place, std::size_t parts, priority rank) noexcept {
  loops::place& loop = loops_->places[place];
  loop.ran = {};
  if (parts == 0) return;
  loop.first = loop.limit;
  loop.rank = rank == priority::last ? UINT64_MAX : loops_->started++;
  loop.done = false;
  loop.limit = loop.first + parts;
  summon();
}

bool work_board::done(std::size_t place) const noexcept {
  return loops_->places[place].done;
}

work_board::interval work_board::ran(std::size_t place) const noexcept {
  return loops_->places[place].ran;
}

bool work_board::help() noexcept {
  return loops_->step();
}

void work_board::summon() noexcept {
  if (workers_ == 0 || loops_->oldest_waiting() == nullptr) return;
  if (!std::exchange(posted_, true)) pool_->post(loops_, workers_);
  pool_->summon(loops_.get());
}

void work_board::rest() noexcept {
  if (std::exchange(posted_, false)) pool_->withdraw(loops_.get());
}

}  // namespace headrace::detail

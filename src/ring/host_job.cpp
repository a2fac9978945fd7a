#include "ring/host_job.hpp"

#include <algorithm>
#include <chrono>
#include <mutex>
#include <utility>

#include "base/fail.hpp"
#include "cpu/copy_loops.hpp"
#include "os/affinity.hpp"
#include "os/pages.hpp"

namespace headrace::detail {
namespace {

std::size_t widening_of(const host_traits& traits) {
  return traits.untouched.empty() ? 0 : divide_up(traits.untouched.back().end, traits.bytes);
}

}  // namespace

host_job::host_job(std::unique_ptr<const host_side> side, const staging_plan& plan,
                   const ring& memory, slot_range range, std::function<void()> on_finished)
    : side_(std::move(side)),
      plan_(plan),
      ring_(memory),
      range_(range),
      bytes_(side_->traits().bytes),
      faults_(side_->traits().untouched),
      widening_(widening_of(side_->traits())),
      on_finished_(std::move(on_finished)) {
  note_callers_cpu();
}

void host_job::note_callers_cpu() noexcept {
  // Threads that wait for a disk outnumber the cores on purpose.
  if (range_.gated() || plan_.may_block) return;
  if (const int cpu = current_cpu(); cpu != callers_cpu_) callers_cpu_ = cpu;
}

bool host_job::step() noexcept {
  if (!reached(range_.after)) return false;
  if (move_tile()) return true;
  if (!(abandoned_ ? faults_.skip_rest() : faults_.step())) return false;
  advance_cursor();
  return true;
}

bool host_job::tiles_in_progress() const noexcept {
  const std::size_t claimed = std::min(bytes_, next_offset_.load(std::memory_order_relaxed));
  return claimed != 0 && !reached(range_.begin + divide_up(claimed, slot_bytes));
}

void host_job::throw_if_incomplete() const {
  if (!incomplete_) return;
  const std::scoped_lock lock(error_mutex_);
  if (first_error_) side_->fail_with(first_error_);
  fail(errc::device_failure, "the copy was abandoned, after an error on the GPU or at exit");
}

std::optional<extent> host_job::claim_tile(bool skip) noexcept {
  std::size_t offset = 0;
  if (may_move(bytes_ - 1, skip) && !exhausted_.load(std::memory_order_relaxed)) {
    // Every remaining tile may move, so a thread can take whichever comes next, with no retry.
    offset = next_offset_.fetch_add(plan_.tile_bytes);
    if (offset + plan_.tile_bytes >= bytes_) exhausted_.store(true, std::memory_order_relaxed);
    if (offset >= bytes_) return {};
  } else {
    offset = next_offset_.load(std::memory_order_relaxed);
    do {
      if (offset >= bytes_) return {};
      if (!may_move(std::min(offset + plan_.tile_bytes, bytes_) - 1, skip)) return {};
    } while (!next_offset_.compare_exchange_weak(offset, offset + plan_.tile_bytes));
  }
  return extent{.offset = offset, .size = std::min(plan_.tile_bytes, bytes_ - offset)};
}

bool host_job::move_tile() noexcept {
  const bool skip = abandoned_;
  const auto tile = claim_tile(skip);
  if (!tile) return false;

  if (skip) {
    incomplete_ = true;
  } else if (plan_.timed_at(tile->offset)) {
    const auto start = std::chrono::steady_clock::now();
    move(*tile);
    plan_.throughput->note(tile->size, std::chrono::steady_clock::now() - start);
  } else {
    move(*tile);
  }
  fence_stores();
  for (std::size_t offset = tile->offset; offset < tile->end(); offset += slot_bytes) {
    const std::uint64_t slot = range_.begin + (offset / slot_bytes);
    moved_[slot % ring_.slots] +=
        static_cast<std::uint32_t>(std::min(slot_bytes, tile->end() - offset));
    if (slot_complete(slot)) advance_cursor();
  }
  return true;
}

/// A tile of several slots takes two steps if it wraps around the end of the ring.
void host_job::move(extent tile) noexcept {
  for (std::size_t offset = tile.offset; offset < tile.end();) {
    const std::uint64_t slot = range_.begin + (offset / slot_bytes);
    const std::size_t to_end = (ring_.slots - (slot % ring_.slots)) * slot_bytes;
    const extent next{.offset = offset, .size = std::min(tile.end() - offset, to_end)};
    note_error(side_->move(next, ring_.slot(slot).on_host + (offset % slot_bytes),
                           plan_.target_at(offset)));
    offset = next.end();
  }
}

void host_job::note_error(std::error_code error) noexcept {
  if (!error) return;
  const std::scoped_lock lock(error_mutex_);
  if (!first_error_) first_error_ = error;
  incomplete_ = true;
  abandon();
}

bool host_job::may_move(std::size_t offset, bool skip) const noexcept {
  const std::uint64_t slot = range_.begin + (offset / slot_bytes);
  // Skipping stays within one lap of the host cursor. Beyond that, `moved_` would count a skipped
  // tile in place of one from the lap before that a thread is still moving.
  if (skip) return slot < std::max<std::uint64_t>(ring_.host.value(), range_.begin) + ring_.slots;

  // Stay behind the blocks that other threads are still faulting in.
  const std::size_t lead = 2 * huge_page_bytes * static_cast<std::size_t>(plan_.threads);
  if (!faults_.started((offset * widening_) + lead)) return false;

  const std::uint64_t device = ring_.device.value();
  if (plan_.dir == direction::download) return slot < device;
  return slot < device + ring_.slots && (!range_.gated() || device >= range_.begin);
}

bool host_job::slot_complete(std::uint64_t slot) const noexcept {
  const std::size_t nth = slot - range_.begin;
  const std::size_t earlier_laps = nth / ring_.slots * slot_bytes;
  const std::size_t full = earlier_laps + std::min(slot_bytes, bytes_ - (nth * slot_bytes));
  return static_cast<std::int32_t>(moved_[slot % ring_.slots] - full) >= 0;
}

/// Slots complete in any order, and the cursor passes only a gapless run of them. Each thread first
/// counts its own tile and then reads the other counts. All these accesses are sequentially
/// consistent, so the last thread sees every tile, and the cursor cannot be left behind.
void host_job::advance_cursor() noexcept {
  std::uint64_t at = ring_.host.value();
  while (at < range_.end) {
    const std::uint64_t slot = std::max(at, range_.begin);
    const bool last = slot + 1 == range_.end;
    if (!slot_complete(slot) || (last && !faults_.finished())) return;
    if (!ring_.host.value().compare_exchange_strong(at, slot + 1)) continue;
    at = slot + 1;
    if (last) on_finished_();
  }
}

}  // namespace headrace::detail

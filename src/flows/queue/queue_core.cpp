#include "flows/queue/queue_core.hpp"

#include <algorithm>

#include "flows/common/arguments.hpp"

namespace headrace::detail {
namespace {

/// A few threads copy small jobs as fast as one can launch them. More would only spin.
int helpers_for(const engine_settings& settings) {
  return std::min(settings.threads - 1, 3);
}

/// Whether the pinned arrays of a job should each get a DMA. Staging lets many short arrays share
/// one, but only delays a job that is `alone` in the queue.
bool suits_own_dmas(std::size_t bytes, std::size_t arrays, bool alone) {
  return bytes != 0 && (bytes >= arrays * small_copy_bytes || (alone && arrays <= 2));
}

job::kind kind_of_copy(const memory_class& dst, const memory_class& src) {
  if (dst.on_gpu() == src.on_gpu()) return job::kind::other_copy;
  return dst.on_gpu() ? job::kind::upload : job::kind::download;
}

}  // namespace

queue_core::queue_core(engine_core& engine, const context_scope& scope,
                       const queue_options& options)
    : engine_(engine.shared_from_this()),
      admission_(options.capacity),
      gpu_(name, scope.ctx(), stream_kind_for(options)),
      host_memory_(bundle_count * bundle::bytes, engine.settings().place),
      gpu_memory_(make_device_memory(bundle_count * bundle::bytes, scope)),
      order_(gpu_),
      large_(gpu_, engine, completions_.finished),
      worker_permit_(engine.lanes().acquire_task_permit()),
      loops_(
          bundle_count,
          [this](std::size_t nth, std::size_t group) { bundles_[nth].copy_group(group); },
          worker_permit_.get(), helpers_for(engine.settings())) {
  if (host_memory_.bytes() <= engine.settings().flow_pinned_limit()) host_memory_.try_pin(scope);
  const kernel_set* const kernels = engine.kernels_for(scope);
  for (std::size_t offset = 0; offset < host_memory_.bytes(); offset += bundle::bytes) {
    const staged_at staged{
        .on_host = host_memory_.data() + offset,
        .on_device = host_memory_.pinned() ? host_memory_.on_device() + offset : nullptr};
    bundles_.emplace_back(gpu_,
                          bundle::memory{.staged = staged, .on_gpu = gpu_memory_.get() + offset},
                          kernels, engine.counts(), options.capture_launches);
  }
  const placement& place = engine.settings().place;
  completions_.start(place);
  submit_thread_ = start_service_thread(this, place, [this] { run_submit_thread(); });
}

queue_core::~queue_core() {
  finish();
  stopping_ = true;
  inbox_.wakeup.notify();
}

void queue_core::run_submit_thread() noexcept {
  pending_write::this_threads_job().queue = this;
  for (backoff idle; !stopping_;) {
    bool moved = take_in();
    moved = advance_bundles() || moved;
    moved = large_.advance() || moved;
    if (moved || loops_.help()) {
      idle.reset();
      continue;
    }
    const bool busy = this->busy();
    const auto nap = idle.pause({.spin = busy ? long_spin : worker_pool::spin_time});
    if (!nap) continue;
    if (!busy) loops_.release_workers();
    const auto limit = busy ? nap : large_.trim();
    inbox_.wakeup.sleep_unless([this] { return !inbox_.empty() || stopping_; }, limit);
  }
}

bool queue_core::take_in() noexcept {
  job_list passed = order_.advance(check_all(inbox_.take()));
  if (passed.empty()) return false;
  bool refused = false;
  while (!passed.empty()) {
    job& next = passed.pop_front();
    if (next.failure) {
      completions_.finished.put(next);
      refused = true;
    } else if (next.bytes > bundle::most_job_bytes || next.managed) {
      large_.add(next);
    } else {
      waiting_.push_back(next);
    }
  }
  if (refused) completions_.finished.wakeup.notify();
  return true;
}

job_list queue_core::check_all(job_list arrived) noexcept {
  if (arrived.empty()) return {};
  pointers_.clear();
  const bool alone = arrived.front().next == nullptr && !busy();
  const std::exception_ptr failure = gpu_.attempt([&] {
    for (job* each = &arrived.front(); each != nullptr; each = each->next) {
      each->failure = gpu_.named_failure_of([&] { check(*each, alone); });
    }
  });
  for (job* each = &arrived.front(); failure && each != nullptr; each = each->next) {
    each->failure = failure;
  }
  return arrived;
}

void queue_core::check(job& added, bool alone) {
  if (added.body) {
    const std::span arrays = added.body->arrays();
    bool pinned = true;
    for (std::size_t nth = 0; nth < arrays.size(); ++nth) {
      const job_array& array = arrays[nth];
      if (array.bytes == 0) continue;
      // This thread bounds the rate of small jobs, so it formats no name unless there is an error.
      const memory_class memory = pointers_.find("an operand", array.host, array.bytes);
      refuse_gpu_operand(nth, memory);
      if (memory.kind == memory_kind::managed) added.managed = true;
      pinned = pinned && memory.kind == memory_kind::pinned;
      added.bytes += round_up(array.bytes, array_alignment);
      if (added.bytes > std::size_t{PTRDIFF_MAX}) {
        fail(errc::invalid_argument, "the job is larger than any memory");
      }
    }
    added.in_place = pinned && suits_own_dmas(added.bytes, arrays.size(), alone);
    return;
  }
  const auto [dst, src, bytes] = added.copy;
  const pointer_cache::entry to = pointers_.find("dst", dst, bytes);
  const pointer_cache::entry from = pointers_.find("src", src, bytes);
  refuse_host_to_host(dst, src, to.on_gpu() || from.on_gpu());
  refuse_overlap(added.copy);
  choose_gpu(to, from, gpu_.ctx().gpu);  // Refuses the memory of another GPU.
  added.what = kind_of_copy(to, from);
  added.kernels_reach =
      added.what != job::kind::other_copy && (to.on_gpu() ? to : from).kernels_reach;
  added.bytes = round_up(bytes, array_alignment);
}

bool queue_core::busy() const noexcept {
  return count(phase::free) != bundle_count || large_.busy() || order_.holds_jobs();
}

std::size_t queue_core::count(phase wanted) const noexcept {
  return static_cast<std::size_t>(std::ranges::count(phases_, wanted));
}

/// Sending takes longest, so all other steps come first. At most two bundles are filling or unsent.
/// Further jobs wait meanwhile, and so collect into one bundle.
bool queue_core::advance_bundles() noexcept {
  bool moved = false;
  for (std::size_t nth = 0; nth < bundle_count; ++nth) {
    while (advance_bundle(nth)) moved = true;
  }
  const auto filled = [this](std::size_t nth) {
    return phases_[nth] == phase::filling && loops_.done(nth);
  };
  for (std::size_t tried = 0; tried < bundle_count; ++tried) {
    last_sent_ = (last_sent_ + 1) % bundle_count;
    if (!filled(last_sent_)) continue;
    bundles_[last_sent_].send();
    phases_[last_sent_] = phase::sent;
    return true;
  }
  return moved;
}

bool queue_core::advance_bundle(std::size_t nth) noexcept {
  bundle& each = bundles_[nth];
  phase& now = phases_[nth];
  if (now == phase::free && !waiting_.empty() && count(phase::filling) < 2) {
    const std::size_t groups = each.take_jobs(waiting_);
    start_copying(nth, gpu_.halted() ? 0 : groups);  // If halted, the send will fail.
    now = phase::filling;
  } else if (now == phase::sent && each.returned()) {
    start_copying(nth, each.list_outputs());
    now = phase::emptying;
  } else if (now == phase::emptying && loops_.done(nth)) {
    now = phase::free;
    report_ends(each.release_jobs());
  } else {
    return false;
  }
  return true;
}

void queue_core::report_ends(job_list ended) noexcept {
  if (ended.empty()) return;
  if (ended.front().next == nullptr && admission_.unfinished() == 1) {
    completions_.wake(ended.front());  // No other job is waiting, or could be overtaken.
    return;
  }
  completions_.finished.put(ended);
  completions_.finished.wakeup.notify();
}

void queue_core::start_copying(std::size_t nth, std::size_t groups) noexcept {
  if (groups == 1) {
    bundles_[nth].copy_group(0);  // Quicker than handing it to another thread.
    return;
  }
  loops_.start(nth, groups);
}

}  // namespace headrace::detail

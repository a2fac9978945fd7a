#include "flows/batcher/batcher_core.hpp"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "engine/pending_writes.hpp"

namespace headrace::detail {
namespace {

constexpr std::size_t sender_count = 6;

/// A tile is a worker's share of a batch. It stays in cache from the step to the regrouping.
constexpr std::size_t step_tile_bytes = 64 * KiB;
constexpr std::size_t most_tile_items = 1024;

item_batch* take_first(std::vector<item_batch*>& batches) noexcept {
  item_batch* const first = batches.front();
  batches.erase(batches.begin());
  return first;
}

}  // namespace

batcher_core::batcher_core(item_handlers handlers, const batcher_options& options,
                           const batcher_plan& plan, const engine_settings& settings,
                           const context_scope& scope)
    : handlers_(std::move(handlers)),
      keys_(options.keys),
      deadline_(options.deadline),
      plan_(plan),
      gpu_(name, scope.ctx(), stream_kind_for(options)),
      host_memory_(plan.batches * plan.batch_bytes, settings.place),
      gpu_memory_(make_device_memory(sender_count * plan.batch_bytes, scope)),
      admission_(plan.capacity),
      pool_(plan, keys_, handlers_.item_bytes, host_memory_.data()),
      workers_(options.host_threads.value_or(std::max(1, settings.threads - 1)),
               settings.place.cpus, 1),
      loops_(
          most_stepping_batches,
          [this](std::size_t loop, std::size_t tile) { step_tile(loop, tile); }, &workers_,
          workers_.size()) {
  if (plan.pinned) host_memory_.try_pin(scope);
  if (workers_.size() == 0) fail(errc::out_of_memory, "the system refused a thread");
  for (auto* list : {&forming_, &ready_, &downloaded_}) list->reserve(plan.batches);
  for (std::size_t nth = 0; nth < sender_count; ++nth) senders_.emplace_back(gpu_);
  submit_thread_ = start_service_thread(this, settings.place, [this] { run_submit_thread(); });
}

batcher_core::~batcher_core() {
  finish();
  stopping_ = true;
  pool_.notify_change();
}

std::size_t batcher_core::push(item_key key, const std::byte* items, std::size_t count,
                               bool block) {
  if (key >= keys_) {
    fail(errc::invalid_argument, "the key is ", key, "; use 0 to ", keys_ - 1,
         ", or more keys in the options");
  }
  await_pending_writes({.span = addresses(items, count * handlers_.item_bytes)});
  std::size_t pushed = 0;
  while (pushed < count) {
    const std::size_t admitted =
        admission_.enter(std::min(count - pushed, plan_.batch_items), block);
    if (admitted == 0) break;
    at_exit_.note_entry(admitted);
    pool_.deposit(key, items + (pushed * handlers_.item_bytes), admitted);
    pushed += admitted;
  }
  return pushed;
}

void batcher_core::finish() noexcept {
  ++finishers_;
  pool_.notify_change();
  admission_.await_empty();
  --finishers_;
}

void batcher_core::run_submit_thread() noexcept {
  for (backoff idle; !stopping_ || closed_ != 0;) {
    if (const std::uint32_t now = pool_.changes(); now != std::exchange(changes_seen_, now)) {
      pool_.take_opened(forming_);
    }
    bool moved = close_batches();
    for (std::size_t nth = 0; nth < sender_count; ++nth) moved = advance_sender(nth) || moved;
    for (std::size_t loop = 0; loop < stepping_.size(); ++loop) {
      moved = advance_stepping(loop) || moved;
    }
    if (moved) {
      idle.reset();
      continue;
    }
    const auto nap = idle.pause({.spin = closed_ != 0 ? long_spin : worker_pool::spin_time});
    if (!nap) continue;
    if (closed_ != 0) {
      loops_.wake_assigned();  // The pool's poller may be inside a long step.
    } else {
      loops_.release_workers();
    }
    pool_.wakeup.sleep_unless(
        [this] { return pool_.changes() != changes_seen_ || (stopping_ && closed_ == 0); },
        closed_ != 0 ? nap : until_deadline());
  }
}

/// How long the submit thread may sleep. An overdue batch that `close_early` refused is full, and
/// its last writer will wake the thread.
std::optional<backoff::duration> batcher_core::until_deadline() const noexcept {
  if (forming_.empty()) return {};
  return std::max<backoff::duration>(forming_.front()->opened + deadline_ - clock::now(),
                                     std::chrono::microseconds(20));
}

/// Closes overdue batches, and moves fully written ones to `ready_`. While a thread waits in
/// `finish`, every batch counts as overdue once no closed batch is left whose items could fill it.
bool batcher_core::close_batches() noexcept {
  if (forming_.empty()) return false;
  const auto overdue =
      finishers_ != 0 && closed_ == 0 ? clock::time_point::max() : clock::now() - deadline_;
  const std::size_t before = ready_.size();
  std::erase_if(forming_, [&](item_batch* batch) {
    if (!batch->partial && batch->opened <= overdue && partial_ < most_partial_batches &&
        pool_.close_early(*batch)) {
      ++partial_;
      ++closed_;
    }
    if (batch->written != batch->size) return false;
    if (!batch->partial) ++closed_;
    ready_.push_back(batch);
    return true;
  });
  return ready_.size() != before;
}

bool batcher_core::advance_sender(std::size_t nth) noexcept {
  sender& each = senders_[nth];
  if (each.batch == nullptr) {
    if (ready_.empty()) return false;
    each.batch = take_first(ready_);
    send(each, gpu_memory_.get() + (nth * plan_.batch_bytes));
    return true;
  }
  if (!each.stream.ended()) return false;
  each.stream.propagate_error(each.batch->failure);
  downloaded_.push_back(std::exchange(each.batch, nullptr));
  return true;
}

void batcher_core::send(sender& by, std::byte* on_gpu) noexcept {
  item_batch& batch = *by.batch;
  stream_handle stream = by.stream.get();
  const std::size_t bytes = batch.size * handlers_.item_bytes;
  by.stream.send([&] {
    the_driver().copy(on_gpu, batch.items, bytes, stream);
    batch.failure =
        gpu_.named_failure_of([&] { handlers_.launch(stream, batch.key, on_gpu, batch.size); });
    if (!batch.failure) the_driver().copy(batch.items, on_gpu, bytes, stream);
  });
}

bool batcher_core::advance_stepping(std::size_t loop) noexcept {
  stepping& here = stepping_[loop];
  const bool ended = here.batch != nullptr && loops_.done(loop);
  if (ended) {
    --closed_;
    if (here.batch->partial) --partial_;
    pool_.recycle(*std::exchange(here.batch, nullptr));
  }
  if (here.batch != nullptr || downloaded_.empty()) return ended;

  here.batch = take_first(downloaded_);
  const std::size_t most =
      std::clamp<std::size_t>(step_tile_bytes / handlers_.item_bytes, 1, most_tile_items);
  here.tile_items =
      std::min(most, divide_up(here.batch->size, static_cast<std::size_t>(workers_.size())));
  loops_.start(loop, divide_up(here.batch->size, here.tile_items));
  return true;
}

void batcher_core::step_tile(std::size_t loop, std::size_t tile) noexcept {
  this_threads_service() = this;
  const auto [batch, tile_items] = stepping_[loop];
  const std::size_t first = tile * tile_items;
  std::byte* const items = batch->items + (first * handlers_.item_bytes);
  std::array<item_key, most_tile_items> keys;
  const auto next = std::span(keys).first(std::min(tile_items, batch->size - first));
  step_items(*batch, items, next);
  if (const std::size_t ended = next.size() - regroup(items, next); ended != 0) {
    admission_.free_capacity(ended);
    admission_.leave(ended);
  }
}

/// An item that fails is reported, and then counts as finished.
void batcher_core::step_items(const item_batch& batch, std::byte* items,
                              std::span<item_key> next) noexcept {
  const auto report = [&](std::size_t at, const std::exception_ptr& cause) {
    failure_.note(cause);
    failure_of([&] { handlers_.failed(batch.key, items + (at * handlers_.item_bytes), cause); });
    next[at] = finished;
  };
  for (std::size_t at = 0; at < next.size(); ++at) {
    const std::exception_ptr cause =
        batch.failure ? batch.failure
                      : failure_of([&] { handlers_.step(batch.key, items, next, at); });
    if (cause) report(at, cause);
  }
  for (std::size_t at = 0; at < next.size(); ++at) {
    if (next[at] < keys_ || next[at] == finished) continue;
    report(at, gpu_.named_failure_of([&] {
      fail(errc::invalid_argument, "the step returned key ", next[at], "; use 0 to ", keys_ - 1,
           ", or finished");
    }));
  }
}

/// Sorts the items by key in cache, and deposits them in runs. Returns how many are unfinished.
std::size_t batcher_core::regroup(const std::byte* items, std::span<const item_key> next) noexcept {
  const std::size_t item_bytes = handlers_.item_bytes;
  if (next.size() == 1) {
    if (next[0] == finished) return 0;
    pool_.deposit(next[0], items, 1);
    return 1;
  }
  std::array<std::uint16_t, most_keys + 1> starts;
  starts[0] = 0;
  std::fill_n(starts.begin() + 1, keys_, 0);
  for (const item_key key : next) {
    if (key != finished) ++starts[key + 1];
  }
  std::partial_sum(starts.begin(), starts.begin() + keys_ + 1, starts.begin());

  alignas(line_bytes) std::array<std::byte, step_tile_bytes> sorted;
  for (std::size_t at = 0; at < next.size(); ++at) {
    if (next[at] == finished) continue;
    std::memcpy(&sorted[starts[next[at]]++ * item_bytes], items + (at * item_bytes), item_bytes);
  }
  std::size_t begin = 0;
  for (item_key key = 0; key < keys_; begin = starts[key++]) {
    if (starts[key] != begin) pool_.deposit(key, &sorted[begin * item_bytes], starts[key] - begin);
  }
  return begin;
}

}  // namespace headrace::detail

#include "transfer/flight.hpp"

#include <utility>

#include <headrace/copy.hpp>

#include "base/api_call.hpp"
#include "transfer/staging.hpp"

namespace headrace {
namespace detail {

flight::flight(const context& where, std::shared_ptr<const void> engine)
    : engine_(std::move(engine)), where_(where), event_(make_event(where)) {}

flight::~flight() {
  if (forked()) return;
  try {
    if (!in_host_function() && (!exiting() || began_during_exit_)) {
      wait();
    } else {
      help({});  // At exit, a job that is stuck gets abandoned.
    }
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the job has ended
  }
  complete_writes();
}

void flight::follow(lane* staging, std::shared_ptr<host_job> job) {
  leg& added = legs_[leg_count_++];
  added.staging = staging;
  added.job = std::move(job);
  if (added.job) added.listing.emplace(*added.job);
}

void flight::list_write(const host_memory& written, stream_handle stream) {
  if (written.span.size == 0) return;
  pending_write::by_transfer source{
      .ctx = where_, .event = event_, .stream_id = the_driver().stream_id(stream), .staged = {}};
  for (const leg& each : legs()) {
    if (each.job && each.job->plan().way == direction::download) source.staged = each.job;
  }
  writes_.push_back(pending_write::list(written, std::move(source)));
}

void flight::complete_writes() noexcept {
  for (const auto& write : writes_) write->complete();
}

void flight::help(const std::function<void()>& probe) {
  for (const leg& each : legs()) {
    if (each.job) help_until(*each.job, each.job->range().end, probe);
  }
}

bool flight::ready() {
  // The event comes after the last stream wait, so the host half is finished by then.
  return settle([this] { return event_reached(); });
}

void flight::wait() {
  settle([this] {
    help([this] { event_reached(); });
    await_event();
    return true;
  });
}

/// Whoever hears of a failure may free the memory at once, so the copy is ended first.
template <class Poll>
bool flight::settle(const Poll& poll) {
  if (complete_) return true;
  try {
    if (!poll()) return false;
  } catch (...) {
    complete_writes();  // The failure is reported here, and not again to later calls or at exit.
    // The leg that is not staged comes last, so every job has ended before anything can throw.
    for (const leg& each : legs()) {
      if (!each.job) {
        await_event();  // A DMA may still be running. If the GPU has stopped, this throws instead.
      } else if (!each.job->finished()) {
        wind_down(*each.staging, *each.job, [this] { event_reached(); }, [this] { await_event(); });
      }
    }
    throw;
  }
  for (const leg& each : legs()) {
    if (each.job && each.job->skipped_pieces()) {
      fail(errc::device_failure, "the copy was abandoned, after an error on the GPU or at exit");
    }
  }
  complete_writes();
  complete_ = true;
  return true;
}

bool flight::event_reached() {
  check_context();
  const context_scope scope(where_);
  return the_driver().reached(event());
}

void flight::await_event() {
  check_context();
  const context_scope scope(where_);
  the_driver().await(event());
}

void flight::check_context() const {
  if (!the_driver().alive(where_)) {
    fail(errc::device_failure, "GPU ", where_.gpu, " was reset; wait for transfers before a reset");
  }
}

}  // namespace detail

// Not an `api_call`, which would keep the children of a process that has no GPU yet from using one.
bool has_pending_write(const void* data, std::size_t bytes) {
  if (detail::forked()) return false;
  detail::write_list found;
  detail::pending_write::find({.span = detail::addresses(data, bytes)}, found);
  return !found.empty();
}

transfer::transfer() noexcept = default;
transfer::transfer(std::unique_ptr<detail::flight> flight) noexcept : flight_(std::move(flight)) {}
transfer::transfer(transfer&&) noexcept = default;
transfer& transfer::operator=(transfer&&) noexcept = default;
transfer::~transfer() = default;

bool transfer::ready() const {
  return !flight_ || detail::api_call("ready", 0, [this] { return flight_->ready(); });
}

void transfer::wait() const {
  if (flight_) detail::api_call("wait", 0, [this] { flight_->wait(); });
}

}  // namespace headrace

#pragma once

#include <atomic>
#include <functional>
#include <list>
#include <memory>
#include <utility>

#include "driver/handles.hpp"
#include "engine/exit_listing.hpp"
#include "engine/pending_writes.hpp"
#include "engine/request.hpp"
#include "ring/lane.hpp"

namespace headrace::detail {

/// What a `transfer` owns: the event behind an asynchronous copy, and the host job of each part
/// that goes through a ring.
class transfer_state {
 public:
  /// Keeps `engine` alive, and with it the lanes, and also what the host sides use.
  transfer_state(const context_scope& scope, std::shared_ptr<const void> engine,
                 std::shared_ptr<const void> used_by_sides);
  transfer_state(const transfer_state&) = delete;
  transfer_state& operator=(const transfer_state&) = delete;
  /// Waits for the copy, and discards any error.
  ~transfer_state();

  /// The engine records it behind the last part.
  [[nodiscard]] event_handle event() const noexcept { return event_.get(); }

  void add_job(lane& staging, std::shared_ptr<host_job> job);
  /// Call once the event is recorded. Later calls then wait for the downloads of `call`.
  void list_writes(const request& call);

  bool ready();
  void wait();

 private:
  struct part_state {
    part_state(lane& on, std::shared_ptr<host_job> started)
        : staging(on), job(std::move(started)), listing(*job) {}

    lane& staging;
    std::shared_ptr<host_job> job;
    exit_listing listing;
  };

  void help(const std::function<void()>& probe);
  template <class Poll>
  bool settle(const Poll& poll);
  bool event_reached();
  void await_event();
  void check_context() const;
  void complete_writes() noexcept;

  std::shared_ptr<const void> engine_;
  std::shared_ptr<const void> used_by_sides_;
  context ctx_;
  std::shared_ptr<CUevent_st> event_;  // Shared with the callers that wait for one of `writes_`.
  write_list writes_;
  std::list<part_state> staged_;
  bool began_during_exit_ = exiting();
  std::atomic<bool> complete_{false};
};

}  // namespace headrace::detail

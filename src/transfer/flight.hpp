#pragma once

#include <atomic>
#include <memory>
#include <optional>

#include "device/handles.hpp"
#include "transfer/lane.hpp"
#include "transfer/pending.hpp"

namespace headrace::detail {

/// What a `transfer` owns: the event behind an asynchronous copy and, if it is staged, its host
/// half.
class flight {
 public:
  /// Needs `where` entered. `engine` is kept alive, and with it the lane.
  flight(const context& where, std::shared_ptr<const void> engine);
  flight(const flight&) = delete;
  flight& operator=(const flight&) = delete;
  ~flight();

  [[nodiscard]] void* event() const noexcept { return event_.get(); }

  /// Call once the copy is queued. The lane and the job are null unless it is staged. `written` is
  /// the host memory that it has yet to write, if any.
  void follow(lane* staging, std::shared_ptr<host_job> job, extent written);

  bool ready();
  void wait();

 private:
  template <class Poll>
  bool settle(const Poll& poll);
  bool event_reached();
  void await_event();
  void check_context() const;

  std::shared_ptr<const void> engine_;
  context where_;
  owned_handle event_;
  lane* lane_ = nullptr;
  std::shared_ptr<host_job> job_;
  std::optional<pending_copy> listing_;
  bool began_during_exit_ = exiting();
  std::atomic<bool> complete_{false};
};

}  // namespace headrace::detail

#pragma once

#include <list>

#include "transfer/host_job.hpp"

namespace headrace::detail {

/// Lists an asynchronous staged copy, whichever engine runs it, for as long as its `transfer`
/// lives.
///
/// When the process exits, listed copies get a moment to finish and are then abandoned, so that no
/// worker touches memory that a static destructor frees and no stream is left waiting.
class pending_copy {
 public:
  /// `written` is the host memory that the job writes, if any.
  pending_copy(host_job& job, extent written);
  pending_copy(const pending_copy&) = delete;
  pending_copy& operator=(const pending_copy&) = delete;
  ~pending_copy();

  /// Whether a listed copy has yet to write into `range`.
  static bool will_write(extent range);

 private:
  struct registry;
  static void finish_all_at_exit();

  host_job* job_;
  extent written_;
  std::list<const pending_copy*>::iterator position_;
};

}  // namespace headrace::detail

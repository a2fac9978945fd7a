#pragma once

#include <cstddef>
#include <map>
#include <optional>

#include "transfer/host_job.hpp"

namespace headrace::detail {

/// Lists an asynchronous copy, whichever engine runs it, for as long as its `transfer` lives.
///
/// When the process exits, listed jobs get a moment to finish and are then abandoned, so that no
/// worker touches memory that a static destructor frees and no stream is left waiting.
class pending_copy {
 public:
  /// `job` is null if the copy is not staged. `written` is the host memory that it writes, if any.
  pending_copy(host_job* job, extent written);
  pending_copy(const pending_copy&) = delete;
  pending_copy& operator=(const pending_copy&) = delete;
  ~pending_copy();

  /// Whether a listed copy may have yet to write into `range`.
  static bool will_write(extent range);

  static void finish_all_at_exit();

 private:
  using by_address = std::multimap<std::size_t, pending_copy*>;
  struct registry;

  void unlist(registry& all) noexcept;

  host_job* job_;
  extent written_;
  std::optional<by_address::iterator> position_;
};

}  // namespace headrace::detail

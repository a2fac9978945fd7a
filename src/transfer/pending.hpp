#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "transfer/host_job.hpp"

namespace headrace::detail {

/// The host's side of a copy.
struct host_memory {
  extent span{};  ///< Addresses that hold all of it.
  /// For a batch, whose span may also hold much that is someone else's: its ranges, in any order.
  std::function<std::vector<extent>()> ranges{};
};

/// Lists an asynchronous copy, whichever engine runs it, until it is known to be complete.
///
/// When the process exits, listed jobs get a moment to finish and are then abandoned, so that no
/// worker touches memory that a static destructor frees and no stream is left waiting.
class pending_copy {
 public:
  /// `job` is null if the copy is not staged. `written` is the host memory that it writes, if any.
  pending_copy(host_job* job, host_memory written);
  pending_copy(const pending_copy&) = delete;
  pending_copy& operator=(const pending_copy&) = delete;
  ~pending_copy();

  /// Any thread may call it, more than once.
  void complete() noexcept;

  /// Whether a listed copy may have yet to write into `range`.
  static bool will_write(extent range);
  static bool will_write(const host_memory& memory);

  static void finish_all_at_exit();

 private:
  using by_address = std::multimap<std::size_t, pending_copy*>;
  struct registry;

  // These need the registry's lock.
  void unlist(registry& all) noexcept;
  bool writes(extent range);

  host_job* job_;
  host_memory written_;
  std::vector<extent> sorted_ranges_;  // Filled when first needed.
  std::optional<by_address::iterator> position_;
};

}  // namespace headrace::detail

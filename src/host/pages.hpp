#pragma once

#include <atomic>
#include <cstddef>
#include <memory>

#include "base/units.hpp"
#include "host/topology.hpp"

namespace headrace::detail {

inline constexpr std::size_t huge_page_bytes = 2 * MiB;

struct unmap_pages {
  std::size_t bytes = 0;
  void operator()(std::byte* data) const noexcept;
};
using owned_pages = std::unique_ptr<std::byte, unmap_pages>;

/// Zeroed, resident memory that is quick to pin: huge pages where possible, faulted in by several
/// threads. Forked children do not get it, since copy-on-write would take it from under the GPU.
owned_pages allocate_pages(std::size_t bytes, const placement& place);

/// Guesses from a few samples whether writing to a range would fault much of it in. A range too
/// small to share between threads is not looked at.
bool looks_untouched(const std::byte* data, std::size_t bytes) noexcept;

/// Faults a range in for writing, front to back, without changing its contents. Any number of
/// threads may help; each takes a whole page table at a time, so they do not fight over its lock.
class prefaulter {
 public:
  prefaulter(std::byte* data, std::size_t bytes) noexcept;

  /// Faults one more block in. False once all are taken.
  bool step() noexcept;
  /// Counts the blocks that are not yet taken as finished. False if there were none.
  bool skip_rest() noexcept;
  /// Whether the blocks that hold the first `bytes` have all been taken.
  [[nodiscard]] bool started(std::size_t bytes) const noexcept;
  [[nodiscard]] bool finished() const noexcept { return finished_ == blocks_; }

 private:
  [[nodiscard]] std::size_t blocks_in(std::size_t bytes) const noexcept;

  extent range_;
  std::size_t blocks_;
  std::atomic<std::size_t> taken_{0};
  std::atomic<std::size_t> finished_{0};
};

}  // namespace headrace::detail

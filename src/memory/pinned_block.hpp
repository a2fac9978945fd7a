#pragma once

#include <atomic>
#include <cstddef>
#include <memory>

#include "driver/handles.hpp"
#include "os/files.hpp"
#include "os/pages.hpp"
#include "os/topology.hpp"

namespace headrace::detail {

/// The bytes that this process has pinned through Headrace for a GPU.
std::atomic<std::size_t>& pinned_bytes_for(int gpu);

struct subtract_bytes {
  std::size_t bytes = 0;
  void operator()(std::atomic<std::size_t>* total) const noexcept { *total -= bytes; }
};

/// Keeps a range pinned, and counted in `pinned_bytes_for`.
struct pinning {
  owned_registration registration;
  std::byte* on_device = nullptr;  ///< The address at which the GPU sees the range.
  std::unique_ptr<std::atomic<std::size_t>, subtract_bytes> counted;
};

pinning pin_memory(void* data, std::size_t bytes, const context_scope& scope, pin_for use);

/// A range of a file that the GPU reads in place. The pages are unpinned before they are unmapped.
struct pinned_file_range {
  file_mapping mapping;
  pinning pin{};  ///< Empty if the system has refused.
};

/// `range` must start at a page.
pinned_file_range try_pin_file(const descriptor& file, extent range, const context_scope& scope);

/// Host memory that Headrace allocates in order to pin it: for a lane, a flow or a `pinned_buffer`.
class pinned_block {
 public:
  /// Allocates zeroed pages, and faults them in with several threads. They are not pinned yet.
  pinned_block(std::size_t bytes, const placement& place, after_fork in_child = after_fork::absent);
  pinned_block(const pinned_block&) = delete;
  pinned_block& operator=(const pinned_block&) = delete;
  ~pinned_block() = default;

  /// Pins the pages. Call it again after a reset of the GPU, which unpins them.
  void pin(const context_scope& scope) {
    pin_ = pin_memory(data(), bytes_, scope, pin_for::writing);
  }
  /// Like `pin`, but leaves the pages pageable if the system refuses. The driver's copies then
  /// still work, but block.
  void try_pin(const context_scope& scope);

  [[nodiscard]] std::byte* data() const noexcept { return pages_.get(); }
  [[nodiscard]] std::size_t bytes() const noexcept { return bytes_; }
  [[nodiscard]] bool pinned() const noexcept { return pin_.registration != nullptr; }
  /// The address at which the GPU sees the block. Null unless it is pinned.
  [[nodiscard]] std::byte* on_device() const noexcept { return pin_.on_device; }

 private:
  owned_pages pages_;
  pinning pin_;  // Declared after the pages, so that they are unpinned before they are unmapped.
  std::size_t bytes_;
};

}  // namespace headrace::detail

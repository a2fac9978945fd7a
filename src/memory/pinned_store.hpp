#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "memory/free_list.hpp"
#include "memory/pinned_block.hpp"

namespace headrace::detail {

/// What is parked from one GPU now.
struct store_account {
  std::atomic<std::size_t> raw_bytes{0};
  std::atomic<std::size_t> stored_bytes{0};
};

store_account& store_account_for(int gpu);

/// Hands out pinned memory in exact sizes. It pins blocks as large as the requests, and reuses them
/// until it is told to release the unused ones. Any thread may call any function.
class pinned_store {
 public:
  /// Brief allocations have blocks of their own, so that they leave no holes among lasting ones.
  enum class lifetime : std::uint8_t { lasting, brief };

  /// Owns some of the store's memory, and must not outlive the store.
  class allocation {
   public:
    allocation() noexcept = default;
    allocation(allocation&& other) noexcept { *this = std::move(other); }
    allocation& operator=(allocation&& other) noexcept;
    ~allocation() { shrink(0); }

    /// Frees all but the first `bytes`. The two addresses stay as they are.
    void shrink(std::size_t bytes) noexcept;

    [[nodiscard]] std::byte* on_host() const noexcept { return on_host_; }
    [[nodiscard]] std::byte* on_device() const noexcept { return on_device_; }

   private:
    friend pinned_store;

    pinned_store* store_ = nullptr;
    std::byte* on_host_ = nullptr;
    std::byte* on_device_ = nullptr;
    std::size_t bytes_ = 0;
  };

  struct request {
    std::size_t bytes = 0;
    lifetime kind = lifetime::lasting;
  };

  /// `owner` is the primary context in which the blocks are pinned.
  pinned_store(const context& owner, placement place, std::optional<std::size_t> most_bytes);

  /// Serves all the requests, or throws `out_of_memory` if the host or `most_bytes` has no room.
  std::vector<allocation> allocate(std::span<const request> requests);

  /// Unpins the blocks that have no allocation. That waits for the GPU.
  void release_unused();

 private:
  struct block {
    std::unique_ptr<pinned_block> memory;
    lifetime kind = lifetime::lasting;
    std::size_t used_bytes = 0;

    [[nodiscard]] extent range() const noexcept {
      return addresses(memory->data(), memory->bytes());
    }
  };

  using block_sizes = std::array<std::vector<std::size_t>, 2>;  // For each lifetime.

  /// Serves what it can of the requests that are still open, and returns the blocks that it lacks.
  block_sizes serve(std::span<const request> requests, std::span<allocation> served);
  void check_room(std::size_t bytes);
  std::unique_ptr<pinned_block> pin_block(std::size_t bytes);
  void give_back(extent range) noexcept;
  // These three need `mutex_`.
  allocation try_take(const request& wanted);
  free_list& free_of(lifetime kind) noexcept { return free_[static_cast<std::size_t>(kind)]; }
  block& block_at(std::size_t address) noexcept;

  context owner_;
  placement place_;
  std::optional<std::size_t> most_bytes_;
  store_account& account_;
  std::mutex growing_;  // Held while pinning, so that two threads do not count the same room.
  std::mutex mutex_;    // Never held across a driver call.
  std::map<std::size_t, block> blocks_;  // By address.
  std::array<free_list, 2> free_;
  std::atomic<std::size_t> pinned_bytes_{0};
};

}  // namespace headrace::detail

#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

#include "copies/park/channel.hpp"
#include "copies/park/parcel_plan.hpp"
#include "memory/pinned_store.hpp"

namespace headrace::detail {

class parking_lot;

/// A parcel on the host.
struct parcel {
  parcel_plan plan;
  std::size_t body_bytes = 0;  ///< As predicted. It is where the overflow starts.
  pinned_store::allocation body{};
  pinned_store::allocation overflow{};

  /// The parcel must have reached the host.
  [[nodiscard]] std::size_t bytes() const noexcept {
    return load<std::uint32_t>(reinterpret_cast<std::uintptr_t>(body.on_host()));
  }
};

/// What a `parked` holds: either parcels, or the arrays as they are, one after the other.
struct parked_data {
  parked_data(std::shared_ptr<parking_lot> home, std::vector<parked_array> sources);

  /// The size of `unpacked`.
  [[nodiscard]] std::size_t unpacked_bytes() const noexcept;
  [[nodiscard]] std::vector<view> unpacked_views() const;

  /// Queued work is about to use the memory. It may read parcels at their predicted size.
  void begin_use() noexcept;
  /// After the last use, the memory that the parcels have not needed is freed.
  void end_use() noexcept;
  /// Whether that memory has been freed. The values are then known to have reached the host.
  [[nodiscard]] bool is_trimmed() const noexcept { return trimmed_; }

  std::shared_ptr<parking_lot> lot;
  std::vector<parked_array> arrays;
  std::size_t raw_bytes = 0;
  std::vector<parcel> parcels;
  pinned_store::allocation unpacked;
  shared_event stored;  ///< The values have then reached the host.

 private:
  std::unique_ptr<std::atomic<std::size_t>, subtract_bytes> counted_;
  std::mutex mutex_;
  int uses_ = 0;
  std::atomic<bool> trimmed_{false};
};

}  // namespace headrace::detail

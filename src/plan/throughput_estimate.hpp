#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstddef>

namespace headrace::detail {

/// How fast one thread has lately moved tiles, in GB/s. It differs threefold between hosts with the
/// same CPU, and changes with what else is running, so it is measured.
class throughput_estimate {
 public:
  /// The estimate before any measurement. A low guess only costs CPU time, and a high one speed.
  static constexpr double cautious = 4;
  /// Samples are capped. A faster one was served from a cache, and says nothing about the next
  /// copy.
  static constexpr double fastest_if_short = 10;
  static constexpr double fastest_if_long = 16;

  constexpr explicit throughput_estimate(double fastest = fastest_if_short) noexcept
      : fastest_(fastest) {}

  [[nodiscard]] double gigabytes_per_second() const noexcept {
    return average_.load(std::memory_order_relaxed);
  }
  [[nodiscard]] bool measured() const noexcept { return gigabytes_per_second() != cautious; }

  /// Any thread may call it; a sample lost to a race does no harm.
  void note(std::size_t bytes, std::chrono::nanoseconds taken) noexcept {
    const double sample = static_cast<double>(bytes) / static_cast<double>(taken.count() + 1);
    const double before = gigabytes_per_second();
    average_.store(before + ((std::min(sample, fastest_) - before) / 16),
                   std::memory_order_relaxed);
  }

 private:
  alignas(64) std::atomic<double> average_{cautious};
  double fastest_;
};

}  // namespace headrace::detail

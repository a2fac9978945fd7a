#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <memory>

#include <headrace/engine.hpp>

#include "transfer/flight.hpp"
#include "transfer/lane_pool.hpp"
#include "transfer/request.hpp"
#include "transfer/settings.hpp"

namespace headrace::detail {

/// Routes one GPU's copies. Making one is cheap: it starts no thread and no context.
class engine_core : public std::enable_shared_from_this<engine_core> {
 public:
  static std::shared_ptr<engine_core> make(const engine_options& options);

  /// Starts the workers and the first lane, if the system allows.
  void warm_up();

  void copy(const copy_request& request);
  std::unique_ptr<flight> copy_async(const copy_request& request);

  [[nodiscard]] int gpu() const noexcept { return settings_.gpu; }
  [[nodiscard]] engine_stats stats() const noexcept;

 private:
  using clock = std::chrono::steady_clock;

  explicit engine_core(engine_settings settings);

  [[nodiscard]] route_facts facts_of(const copy_request& request, direction way) const noexcept;
  /// `stream_idle` says that all earlier work is known to have run.
  void copy_pageable(const copy_request& request, direction way, bool stream_idle);
  void copy_by_driver(const copy_request& request, direction way, extent part);
  std::shared_ptr<host_job> copy_by_lane(lane& staging, const copy_request& request, direction way,
                                         std::size_t offset, void* completion);

  engine_settings settings_;
  machine_model machine_;
  lane_pool lanes_;
  std::atomic<clock::time_point> last_brief_copy_{clock::time_point{}};
  std::atomic<std::uint64_t> copies_{0};
  std::atomic<std::uint64_t> staged_bytes_{0};
  std::atomic<std::uint64_t> direct_bytes_{0};
  std::atomic<std::uint64_t> fallback_bytes_{0};
};

}  // namespace headrace::detail

#pragma once

#include <array>
#include <exception>
#include <mutex>
#include <utility>

#include "os/files.hpp"
#include "os/pages.hpp"
#include "plan/staging_plan.hpp"

namespace headrace::detail {

/// The buffers of one copy's direct reads. Each is a huge page, so that the system need not divide
/// a request, with extra room that lets the read start and end at aligned offsets.
class direct_buffers {
 public:
  /// Null if there is no memory.
  ordinary_pages take() noexcept {
    try {
      const std::scoped_lock lock(mutex_);
      for (ordinary_pages& each : unused_) {
        if (each) return std::move(each);
      }
      return map_ordinary_pages(disk_read_bytes + (2 * direct_reader::alignment));
    } catch (const std::exception&) {
      return nullptr;
    }
  }

  void give_back(ordinary_pages buffer) noexcept {
    const std::scoped_lock lock(mutex_);
    for (ordinary_pages& place : unused_) {
      if (!place) place.swap(buffer);
    }
  }

 private:
  std::mutex mutex_;
  std::array<ordinary_pages, 2 * std::size_t{reads_in_flight}> unused_;
};

}  // namespace headrace::detail

/// What the kernel says of the host, and the speed of its memory.
#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "doctor/facts.hpp"

namespace doctor {

/// All but the topology and the speeds. Tests pass a made-up `root`.
host_facts read_host(const std::optional<rank_facts>& rank,
                     const std::filesystem::path& root = "/");

/// 1, 2, 4 and so on, and last `most`.
std::vector<int> thread_counts(int most);

/// Pages that have never been touched.
std::shared_ptr<std::byte> new_pages(std::size_t bytes);

/// Threads that copy memory, more of it than the caches hold.
class memory_traffic {
 public:
  explicit memory_traffic(const host_facts& host);

  /// The bytes a second that so many threads copy while `meanwhile` runs.
  double run(int threads, const std::function<void()>& meanwhile) const;

 private:
  std::size_t bytes_;
  std::shared_ptr<std::byte> pages_;
};

}  // namespace doctor

#include "plan/staging_plan.hpp"

#include <bit>
#include <cmath>

namespace headrace::detail {

staging_plan plan_staging(const staging_facts& copy) {
  constexpr std::size_t bytes_a_thread = 64 * KiB;
  // Faulting pages in is bound by the CPUs, not by the link.
  const int useful = copy.untouched ? copy.threads : std::min(copy.threads, copy.link_threads);
  const std::size_t threads =
      std::clamp<std::size_t>(copy.bytes / bytes_a_thread, 1, static_cast<std::size_t>(useful));

  // An upload's last chunk overlaps nothing on the host however small it is, so it need not shrink.
  const chunk_ramp ramp{.first_slots = 2,
                        .rise_percent = copy.way == direction::upload ? 50U : 100U,
                        .last_slots = 2,
                        .fall_percent = copy.way == direction::upload ? 100U : 50U,
                        .most_slots = 32};
  return {.way = copy.way,
          .threads = static_cast<int>(threads),
          .piece_bytes = std::clamp(std::bit_floor(copy.bytes / 256), 32 * KiB, 128 * KiB),
          .ramp = ramp};
}

int link_threads(std::optional<double> gigabytes_per_second) {
  constexpr double a_thread = 8;      // GB/s, with non-temporal stores
  constexpr double pcie_5_x16 = 64;  // Assumed of a link that the system does not describe.
  const double needed = std::ceil(gigabytes_per_second.value_or(pcie_5_x16) / a_thread);
  return std::max(4, static_cast<int>(needed));  // Hosts with slow links have slow cores too.
}

std::vector<std::size_t> lane_sizes(std::size_t budget_bytes) {
  std::vector<std::size_t> sizes;
  while (budget_bytes >= smallest_lane_bytes) {
    sizes.push_back(
        std::clamp(std::bit_floor(budget_bytes / 3), smallest_lane_bytes, largest_lane_bytes));
    budget_bytes -= sizes.back();
  }
  return sizes;
}

}  // namespace headrace::detail

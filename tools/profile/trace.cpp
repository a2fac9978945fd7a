#include "profile/trace.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <tuple>

namespace profile {

void sort_events(trace& run) {
  std::ranges::sort(run.events, {}, [](const event& each) {
    return std::tie(each.process, each.start, each.end, each.kind, each.lane, each.correlation);
  });
}

std::vector<track> tracks_of(const trace& run) {
  constexpr std::size_t most_rows = 16;  // Past that, the last row holds all the rest.
  std::map<std::tuple<std::uint32_t, bool, std::uint16_t, std::uint32_t>, std::vector<track>> lanes;
  for (std::uint32_t index = 0; index < run.events.size(); ++index) {
    const event& next = run.events[index];
    std::vector<track>& rows = lanes[{next.process, !next.is_work(), next.gpu, next.lane}];
    auto row = std::ranges::find_if(
        rows, [&](const track& each) { return run.events[each.events.back()].end <= next.start; });
    if (row == rows.end() && rows.size() < most_rows) {
      std::string label = next.is_work() ? fmt::format("GPU {} stream {}", next.gpu, next.lane)
                                         : fmt::format("thread {}", next.lane);
      if (next.legacy) label += " (default)";
      rows.push_back({.process = next.process, .label = label, .events = {}});
      row = rows.end();
    }
    (row == rows.end() ? rows.back() : *row).events.push_back(index);
  }

  std::vector<track> tracks;
  for (auto& [key, rows] : lanes) std::ranges::move(rows, std::back_inserter(tracks));
  return tracks;
}

}  // namespace profile

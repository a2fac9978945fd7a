#include "bench/harness/report.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstdio>
#include <utility>

#include "common/json.hpp"

namespace bench {
namespace {

constexpr const char* untimed_row = "{:<29}{:>14}  {}\n";
constexpr const char* timed_row = "{:<29}{:>10}{:>10}{:>7}{:>7}{:>9}{:>9}{:>10}  {}\n";

std::string duration_text(double seconds) {
  return seconds < 1e-3 ? fmt::format("{:.1f} us", seconds * 1e6)
                        : fmt::format("{:.1f} ms", seconds * 1e3);
}

void print_timed(const std::string& name, std::size_t bytes, const measurement& result,
                 const std::string& verdict) {
  const double ours = result.seconds.at("headrace");
  const auto column = [&](const char* contender, const auto& text) -> std::string {
    const auto found = result.seconds.find(contender);
    return found == result.seconds.end() ? "-" : text(found->second);
  };
  // In a case with an "alone" baseline, the times are those of a compute load, not of the copy.
  const auto alone = result.seconds.find("alone");
  const bool beside = alone != result.seconds.end();
  const auto speed = [&](double seconds) {
    return beside || result.is_latency
               ? "-"
               : fmt::format("{:.1f}", static_cast<double>(bytes) / seconds / 1e9);
  };
  std::string remark = verdict;
  if (beside) {
    remark += fmt::format("; kernels keep {:.1f}% of their speed", 100 * alone->second / ours);
  } else if (result.seconds.contains("idle")) {
    remark += fmt::format("; {} on an idle GPU", column("idle", duration_text));
  } else if (result.is_latency) {
    remark += fmt::format("; cuda takes {}", column("cuda", duration_text));
  }
  if (result.seconds.contains("headrace-worst")) {
    remark += fmt::format("; at worst {} and {}", column("headrace-worst", duration_text),
                          column("cuda-worst", duration_text));
  }
  for (const auto& [side, peak] : result.peak_bytes) {
    remark += fmt::format("; {} MiB on the {}", peak / tools::MiB, side);
  }
  for (const auto& [baseline, words] : {std::pair("best", "threads with pinned buffers"),
                                        std::pair("hand", "a tuned pipeline on pinned memory"),
                                        std::pair("kept", "a pipeline that is kept"),
                                        std::pair("slowest", "the slowest stage alone")}) {
    if (!result.seconds.contains(baseline)) continue;
    remark += fmt::format("; {:.0f}% of {}", 100 * result.seconds.at(baseline) / ours, words);
  }
  fmt::print(timed_row, name, duration_text(ours), speed(ours), column("cuda", speed),
             column("link", speed),
             column("link", [&](double link) { return fmt::format("{:.0f}%", 100 * link / ours); }),
             column("cuda", [&](double cuda) { return fmt::format("{:.2f}x", cuda / ours); }),
             duration_text(result.cpu_seconds), remark);
}

}  // namespace

report::report(device_choice device, int threads) : device_(std::move(device)) {
  if (device_.emulated) {
    fmt::print(
        "Running small sizes on the emulated device. This checks the bytes and measures no "
        "speed.\n\n");
    fmt::print(untimed_row, "case", "bytes", "check");
  } else {
    fmt::print("{} (GPU {}), up to {} threads. Speeds are in GB/s.\n", device_.name, device_.gpu,
               threads);
    fmt::print(
        "cuda is the plain call on the same memory; link is the same call on pinned memory.\n\n");
    fmt::print(timed_row, "case", "time", "headrace", "cuda", "link", "of link", "vs cuda",
               "CPU time", "check");
  }
  std::fflush(stdout);
}

void report::add(const std::string& name, std::size_t bytes, const measurement& result) {
  rows_.push_back({.name = name, .bytes = bytes, .result = result});
  tools::show_progress("");
  const std::string verdict = result.verified ? "ok" : "WRONG BYTES";
  if (device_.emulated) {
    fmt::print(untimed_row, name, bytes, verdict);
  } else {
    print_timed(name, bytes, result, verdict);
  }
  std::fflush(stdout);
}

void report::skip(const std::string& name) {
  tools::show_progress("");
  fmt::print(untimed_row, name, "-", "skipped: needs a GPU");
}

void report::finish() const {
  fmt::print("\n{}\n", verified() ? "Every byte was verified." : "Some bytes arrived wrong.");
  std::fflush(stdout);
}

bool report::verified() const {
  return std::ranges::all_of(rows_, [](const row& r) { return r.result.verified; });
}

std::string report::to_json() const {
  using tools::json;
  json cases = json::array();
  for (const row& r : rows_) {
    cases.push_back({{"name", r.name},
                     {"bytes", r.bytes},
                     {"verified", r.result.verified},
                     {"cpu_seconds", device_.emulated ? json() : json(r.result.cpu_seconds)},
                     {"seconds", r.result.seconds}});
    if (!r.result.peak_bytes.empty()) cases.back()["peak_bytes"]["headrace"] = r.result.peak_bytes;
  }
  const json whole{{"format", 1},
                   {"device", {{"name", device_.name}, {"emulated", device_.emulated}}},
                   {"cases", cases}};
  return tools::json_text(whole, 2) + "\n";
}

}  // namespace bench

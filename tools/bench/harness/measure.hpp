#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <map>
#include <string>
#include <vector>

namespace bench {

/// One implementation of a case's work: Headrace's, or a baseline. Only `run` is timed.
struct contender {
  /// This is "headrace" or a baseline's name. If several contenders share a name, the fastest
  /// counts.
  std::string name;
  std::function<void()> prepare = [] {};  ///< Runs before each burst.
  /// Does the nth run of a burst, and returns when the data is usable.
  std::function<void(std::size_t)> run;
  /// Runs after each burst, and returns whether all its bytes arrived.
  std::function<bool()> verify;
  /// If set, this gives the time of the last run, in place of the wall clock.
  std::function<double()> reported_seconds{};
  /// Lower this for a baseline that takes many times as long as the others.
  int max_rounds = 1000;
};

/// In each round, each contender does one burst of runs. Alternating like this exposes them all to
/// the same drift in the machine's speed.
struct schedule {
  int rounds = 5;
  std::size_t burst = 1;
  std::chrono::milliseconds pause{0};  ///< The sleep before each run.
  /// Each burst starts after a busy wait of up to this length. Otherwise it would always start with
  /// a new time slice, and on a busy core a slight delay would then always cost a whole one.
  std::chrono::microseconds stagger{0};
  bool mean = false;  ///< Report means, which unlike medians count the runs that were held up.
};

struct measurement {
  std::map<std::string, double> seconds;  ///< The time of one run, by contender's name.
  /// The whole process's CPU time for one run of Headrace, spinning included.
  double cpu_seconds = 0;
  bool verified = true;
  bool is_latency = false;  ///< The times are latencies, so no speed in GB/s follows from them.
  /// The most memory that Headrace has needed beside the arrays, on the "gpu" and on the "host".
  std::map<std::string, std::size_t> peak_bytes{};
};

/// Times the contenders and checks their results. One extra, untimed round comes first, to warm up.
measurement measure(const std::vector<contender>& contenders, const schedule& timing);

}  // namespace bench

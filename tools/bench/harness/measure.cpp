#include "bench/harness/measure.hpp"

#include <algorithm>
#include <ctime>
#include <numeric>
#include <thread>

#include "common/timing.hpp"

namespace bench {
namespace {

using tools::median;

/// Returns the CPU time of the process. The kernel accounts a thread's time when it stops running,
/// so this first gives the workers time to fall asleep.
double settled_cpu_seconds() {
  std::this_thread::sleep_for(std::chrono::milliseconds(1));
  timespec time{};
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
  return static_cast<double>(time.tv_sec) + (static_cast<double>(time.tv_nsec) * 1e-9);
}

double mean(const std::vector<double>& values) {
  return std::reduce(values.begin(), values.end()) / static_cast<double>(values.size());
}

struct samples {
  std::vector<double> seconds;
  std::vector<double> cpu_seconds;
};

bool run_burst(const contender& entry, const schedule& timing, int round, samples& taken) {
  entry.prepare();
  const double cpu_before = settled_cpu_seconds();
  using clock = std::chrono::steady_clock;
  const auto start = clock::now() + (timing.stagger * round / std::max(timing.rounds, 1));
  while (clock::now() < start) {
  }
  for (std::size_t n = 0; n < timing.burst; ++n) {
    std::this_thread::sleep_for(timing.pause);
    const double elapsed = tools::seconds_of([&] { entry.run(n); });
    taken.seconds.push_back(entry.reported_seconds ? entry.reported_seconds() : elapsed);
  }
  taken.cpu_seconds.push_back((settled_cpu_seconds() - cpu_before) /
                              static_cast<double>(timing.burst));
  return entry.verify();
}

}  // namespace

measurement measure(const std::vector<contender>& contenders, const schedule& timing) {
  measurement result;
  std::vector<samples> taken(contenders.size());
  for (int round = 0; round <= timing.rounds; ++round) {
    for (std::size_t n = 0; n < contenders.size(); ++n) {
      if (round > contenders[n].max_rounds) continue;
      samples discarded;
      if (!run_burst(contenders[n], timing, round, round == 0 ? discarded : taken[n])) {
        result.verified = false;
      }
    }
  }
  if (timing.rounds == 0) return result;

  for (std::size_t n = 0; n < contenders.size(); ++n) {
    const double seconds = timing.mean ? mean(taken[n].seconds) : median(taken[n].seconds);
    double& best = result.seconds.try_emplace(contenders[n].name, seconds).first->second;
    best = std::min(best, seconds);
    if (contenders[n].name == "headrace") result.cpu_seconds = median(taken[n].cpu_seconds);
  }
  return result;
}

}  // namespace bench

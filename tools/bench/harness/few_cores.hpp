#pragma once

#include <sched.h>

#include <filesystem>
#include <string>
#include <utility>
#include <vector>

namespace bench {

/// Binds every thread of the process to a few of its cores, until this object is destroyed.
class few_cores {
 public:
  explicit few_cores(int count) {
    cpu_set_t allowed{};
    sched_getaffinity(0, sizeof allowed, &allowed);
    // Start at this thread's core, and so probably stay on its NUMA node.
    const auto first = static_cast<std::size_t>(sched_getcpu());
    cpu_set_t only{};
    for (std::size_t n = 0; n < CPU_SETSIZE && CPU_COUNT(&only) < count; ++n) {
      const std::size_t cpu = (first + n) % CPU_SETSIZE;
      if (CPU_ISSET(cpu, &allowed)) CPU_SET(cpu, &only);
    }
    for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
      const pid_t thread = std::stoi(task.path().filename());
      cpu_set_t mask{};
      // The thread has just exited.
      if (sched_getaffinity(thread, sizeof mask, &mask) != 0) continue;
      before_.emplace_back(thread, mask);
      sched_setaffinity(thread, sizeof only, &only);
    }
  }
  few_cores(const few_cores&) = delete;
  few_cores& operator=(const few_cores&) = delete;
  ~few_cores() {
    for (const auto& [thread, mask] : before_) sched_setaffinity(thread, sizeof mask, &mask);
  }

 private:
  std::vector<std::pair<pid_t, cpu_set_t>> before_;
};

}  // namespace bench

#include "os/cpu_budget.hpp"

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "base/environment.hpp"

namespace headrace::detail {
namespace {

constexpr std::int64_t most_counted = 65536;

std::optional<int> as_count(std::optional<std::int64_t> value) {
  if (!value || *value < 1) return {};
  return static_cast<int>(std::min(*value, most_counted));
}

void tighten(std::optional<int>& limit, std::optional<int> other) {
  if (other && (!limit || *other < *limit)) limit = other;
}

/// Rounds down, because a process that exceeds its quota is throttled for the rest of the period.
std::optional<int> quota_in_cpus(std::string_view quota_text, std::string_view period_text) {
  const auto quota = parse_integer(quota_text);
  const auto period = parse_integer(period_text);
  if (!quota || !period || *quota <= 0 || *period <= 0) return {};
  return as_count(std::max<std::int64_t>(1, *quota / *period));
}

void read_group(const system_files& files, const std::string& folder, cgroup_limits& limits) {
  const auto text = [&](const char* name) { return files.read(folder + name).value_or(""); };
  const std::string max = text("/cpu.max");
  const auto fields = split(max, ' ');
  tighten(limits.quota, quota_in_cpus(fields.front(), fields.back()));
  tighten(limits.quota, quota_in_cpus(text("/cpu.cfs_quota_us"), text("/cpu.cfs_period_us")));
  for (const char* name : {"/cpuset.cpus.effective", "/cpuset.effective_cpus"}) {
    if (!limits.cpuset) limits.cpuset = as_count(std::ssize(parse_cpu_list(text(name))));
  }
}

/// The number of tasks on `node`, from a Slurm list such as "4(x2),3".
std::optional<int> slurm_tasks(std::string_view list, std::int64_t node) {
  for (const std::string_view entry : split(list, ',')) {
    const auto fields = split(entry.substr(0, entry.find(')')), '(');
    const bool repeated = fields.size() == 2 && fields.back().starts_with('x');
    const int nodes = repeated ? as_count(parse_integer(fields.back().substr(1))).value_or(1) : 1;
    if (node < nodes) return as_count(parse_integer(fields.front()));
    node -= nodes;
  }
  return {};
}

}  // namespace

cgroup_limits read_cgroup_limits(const system_files& files) {
  cgroup_limits limits;
  for (const std::string& folder : cgroup_folders(files, "cpu")) read_group(files, folder, limits);
  return limits;
}

local_ranks read_local_ranks(bool has_terminal) {
  const auto number = [](const char* name) {
    return parse_integer(environment(name).value_or(""));
  };
  if (const auto count = as_count(number("LOCAL_WORLD_SIZE"))) {
    return {.count = *count, .share_launcher = true};
  }
  for (const char* name :
       {"OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS", "MV2_COMM_WORLD_LOCAL_SIZE"}) {
    if (const auto count = as_count(number(name))) return {.count = *count};
  }
  // The shell of `srun -n 16 --pty` works alone, though SLURM_STEP_TASKS_PER_NODE says 16. A step
  // that is started from that shell may inherit SLURM_PTY_PORT, but its tasks have no terminal.
  if (has_terminal && environment("SLURM_PTY_PORT")) return {};
  const std::string tasks = environment("SLURM_STEP_TASKS_PER_NODE").value_or("");
  return {.count = slurm_tasks(tasks, number("SLURM_NODEID").value_or(0)).value_or(1)};
}

int cpu_budget(const cpu_limits& limits) {
  int shared = std::min(limits.cgroup.cpuset.value_or(limits.online),
                        limits.cgroup.quota.value_or(limits.online));
  if (limits.ranks.share_launcher) shared = std::min(shared, limits.launcher_affinity);
  return std::max(1, std::min(limits.affinity, shared / limits.ranks.count));
}

}  // namespace headrace::detail

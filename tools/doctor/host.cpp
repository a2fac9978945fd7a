#include "doctor/host.hpp"

#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstring>
#include <fstream>
#include <stdexcept>
#include <thread>

#include "common/team.hpp"
#include "common/text.hpp"

namespace doctor {
namespace {

namespace fs = std::filesystem;
using tools::leading_number;
using tools::MiB;

/// What follows `key` on the first line that starts with it.
std::string field_of(const fs::path& path, std::string_view key = "") {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (!line.starts_with(key)) continue;
    return line.substr(std::min(line.size(), line.find_first_not_of(" \t:", key.size())));
  }
  return {};
}

std::uint64_t count_in(const std::string& text) {
  return static_cast<std::uint64_t>(std::max<std::int64_t>(0, leading_number(text).value_or(0)));
}

/// The folders of this process's control groups, in both versions, and of their ancestors.
std::vector<fs::path> control_groups(const fs::path& root) {
  std::vector<fs::path> folders;
  std::ifstream list(root / "proc/self/cgroup");
  for (std::string id, kinds, path;
       std::getline(list, id, ':') && std::getline(list, kinds, ':') && std::getline(list, path);) {
    folders.push_back(root / "sys/fs/cgroup" / kinds);
    for (const fs::path& step : fs::path(path).relative_path()) {
      folders.push_back(folders.back() / step);
    }
  }
  return folders;
}

void read_limits(const fs::path& group, host_facts& host) {
  const std::string both = field_of(group / "cpu.max");
  const auto quota = count_in(both.empty() ? field_of(group / "cpu.cfs_quota_us") : both);
  const auto period = count_in(both.empty() ? field_of(group / "cpu.cfs_period_us")
                                            : both.substr(both.find(' ') + 1));
  if (quota != 0 && period != 0) {
    const double cpus = static_cast<double>(quota) / static_cast<double>(period);
    if (host.quota_cpus == 0 || cpus < host.quota_cpus) host.quota_cpus = cpus;
  }
  for (const auto& [name, used] :
       {std::pair("memory.max", "anon "), std::pair("memory.limit_in_bytes", "total_rss ")}) {
    const std::uint64_t limit = count_in(field_of(group / name));
    if (limit == 0 || limit >= host.memory_bytes) continue;
    if (host.memory_limit_bytes == 0 || limit < host.memory_limit_bytes) {
      host.memory_limit_bytes = limit;
    }
    const std::uint64_t taken = std::min(limit, count_in(field_of(group / "memory.stat", used)));
    host.free_memory_bytes = std::min(host.free_memory_bytes, limit - taken);
  }
}

}  // namespace

host_facts read_host(const std::optional<rank_facts>& rank, const fs::path& root) {
  host_facts host;
  host.name = field_of(root / "proc/sys/kernel/hostname");
  host.cpu = field_of(root / "proc/cpuinfo", "model name");
  host.memory_bytes = 1024 * count_in(field_of(root / "proc/meminfo", "MemTotal"));
  host.free_memory_bytes = 1024 * count_in(field_of(root / "proc/meminfo", "MemAvailable"));
  for (const fs::path& group : control_groups(root)) read_limits(group, host);

  std::array<cpu_set_t, 8> mask{};
  sched_getaffinity(0, sizeof mask, mask.data());
  host.online_cpus = static_cast<int>(sysconf(_SC_NPROCESSORS_ONLN));
  host.allowed_cpus = CPU_COUNT_S(sizeof mask, mask.data());
  const double of_all_ranks =
      host.quota_cpus != 0 ? std::min<double>(host.quota_cpus, host.online_cpus) : host.online_cpus;
  const int share = static_cast<int>(of_all_ranks) / (rank ? rank->local_ranks : 1);
  host.usable_cpus = std::max(1, std::min(host.allowed_cpus, share));

  const std::string modes = field_of(root / "sys/kernel/mm/transparent_hugepage/enabled");
  if (const auto open = modes.find('['); open != std::string::npos) {
    host.huge_pages = modes.substr(open + 1, modes.find(']') - open - 1);
  }
  std::error_code missing;
  host.wsl = fs::exists(root / "dev/dxg", missing);
  host.launch_blocking = tools::variable("CUDA_LAUNCH_BLOCKING") == "1";
  host.one_connection = tools::variable("CUDA_DEVICE_MAX_CONNECTIONS") == "1";
  return host;
}

std::vector<int> thread_counts(int most) {
  std::vector<int> counts;
  for (int threads = 1; threads < most; threads *= 2) counts.push_back(threads);
  counts.push_back(most);
  return counts;
}

std::shared_ptr<std::byte> new_pages(std::size_t bytes) {
  void* data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (data == MAP_FAILED) {
    throw std::runtime_error("cannot map " + tools::bytes_text(bytes) + " of host memory");
  }
  return {static_cast<std::byte*>(data), [bytes](std::byte* pages) { munmap(pages, bytes); }};
}

memory_traffic::memory_traffic(const host_facts& host)
    : bytes_(std::clamp(host.free_memory_bytes / 16, 32 * MiB, 1024 * MiB) / MiB * MiB),
      pages_(new_pages(2 * bytes_)) {
  madvise(pages_.get(), 2 * bytes_, MADV_HUGEPAGE);
  std::atomic<std::size_t> next{0};
  tools::time_on_threads(static_cast<std::size_t>(host.usable_cpus), [&](std::size_t /*thread*/) {
    for (std::size_t at = 0; (at = next.fetch_add(2 * MiB)) < 2 * bytes_;) {
      std::memset(pages_.get() + at, 1, 2 * MiB);
    }
  });
}

double memory_traffic::run(int threads, const std::function<void()>& meanwhile) const {
  using clock = std::chrono::steady_clock;
  std::atomic<std::size_t> copied{0};
  std::vector<std::jthread> team;
  const auto count = static_cast<std::size_t>(threads);
  const std::size_t share = bytes_ / count;
  const std::size_t piece = std::min(share, 4 * MiB);
  team.reserve(count);
  for (std::size_t nth = 0; nth < count; ++nth) {
    team.emplace_back([&, from = pages_.get() + (nth * share)](const std::stop_token& stop) {
      for (std::size_t at = 0; !stop.stop_requested();
           at = at + (2 * piece) > share ? 0 : at + piece) {
        std::memcpy(from + bytes_ + at, from + at, piece);
        copied += piece;
      }
    });
  }
  const std::size_t before = copied;
  const auto start = clock::now();
  meanwhile();
  const double speed = static_cast<double>(copied - before) /
                       std::chrono::duration<double>(clock::now() - start).count();
  for (std::jthread& each : team) each.request_stop();
  return speed;
}

}  // namespace doctor

#include "engine/settings.hpp"

#include <limits>

#include "base/environment.hpp"
#include "plan/staging_plan.hpp"
#include "threads/worker_pool.hpp"

namespace headrace::detail {
namespace {

constexpr std::size_t default_budget_bytes = 128 * MiB;
constexpr std::size_t largest_budget_bytes = 2 * GiB;

std::optional<int> chosen_threads(std::optional<int> option) {
  const char* name = option ? "threads" : "HEADRACE_THREADS";
  const auto threads = option ? *option : environment_integer(name);
  if (!threads) return {};
  check_threads(name, threads);
  return static_cast<int>(*threads);
}

std::size_t chosen_budget(std::optional<std::size_t> option) {
  const char* name = option ? "pinned_budget_bytes" : "HEADRACE_PINNED_BUDGET";
  const std::size_t bytes =
      option ? *option : environment_bytes(name).value_or(default_budget_bytes);
  if (bytes != 0 && (bytes < smallest_lane_bytes || bytes > largest_budget_bytes)) {
    fail(errc::invalid_argument, name, " is ", bytes,
         " bytes; use 2MiB to 2GiB, or 0 for no staging");
  }
  return bytes;
}

std::optional<int> chosen_node(std::optional<int> option) {
  const char* name = option ? "numa_node" : "HEADRACE_NUMA_NODE";
  const auto node = option ? *option : environment_integer(name);
  if (!node) return {};
  if (*node < 0 || *node > std::numeric_limits<int>::max() ||
      !numa_node_exists({}, static_cast<int>(*node))) {
    fail(errc::invalid_argument, name, " is ", *node,
         ", but there is no such node; lscpu lists them");
  }
  return static_cast<int>(*node);
}

bool chosen_kernels(std::optional<bool> option) {
  if (option) return *option;
  const auto value = environment_integer("HEADRACE_KERNELS").value_or(1);
  if (value != 0 && value != 1) {
    fail(errc::invalid_argument, "HEADRACE_KERNELS is ", value, "; use 0 or 1");
  }
  return value == 1;
}

}  // namespace

void check_threads(const char* name, std::optional<std::int64_t> threads) {
  if (threads && (*threads < 1 || *threads > worker_pool::most_workers)) {
    fail(errc::invalid_argument, name, " is ", *threads, "; use 1 to ", worker_pool::most_workers);
  }
}

std::optional<int> threads_from_environment() {
  return chosen_threads({});
}

double link_speed_of(const gpu_info& gpu, const system_files& files) {
  constexpr double pcie5_x16 = 64;
  constexpr double nvlink_c2c = 450;
  // On a coherent host, such as GH200, the GPU's PCIe link has one lane and carries no data.
  if (gpu.coherent_host) return nvlink_c2c;
  return link_gigabytes_per_second(files, gpu.pci_address).value_or(pcie5_x16);
}

engine_settings resolve_settings(const engine_options& options) {
  const auto threads = chosen_threads(options.threads);
  const std::size_t budget = chosen_budget(options.pinned_budget_bytes);
  const auto node = chosen_node(options.numa_node);
  const bool kernels = chosen_kernels(options.kernels);

  const int gpu = resolve_gpu(options.device);
  const gpu_info info = the_driver().describe_gpu(gpu);
  const placement place = place_on(node ? node : numa_node_of({}, info.pci_address), threads);
  return {.gpu = gpu,
          .info = info,
          .place = place,
          .threads = place.threads,
          .link_gigabytes_per_second = link_speed_of(info),
          .pinned_budget_bytes = budget,
          .kernels = kernels};
}

}  // namespace headrace::detail

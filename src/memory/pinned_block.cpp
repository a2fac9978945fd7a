#include "memory/pinned_block.hpp"

#include <algorithm>
#include <vector>

#include <headrace/error.hpp>

#include "memory/prefaulter.hpp"
#include "os/threads.hpp"

namespace headrace::detail {

std::atomic<std::size_t>& pinned_bytes_for(int gpu) {
  static auto* const totals =
      new std::vector<std::atomic<std::size_t>>(static_cast<std::size_t>(the_driver().gpu_count()));
  return (*totals)[static_cast<std::size_t>(gpu)];
}

pinning pin_memory(void* data, std::size_t bytes, const context_scope& scope, pin_for use) {
  std::atomic<std::size_t>& total = pinned_bytes_for(scope.ctx().gpu);
  void* const on_device = the_driver().pin(data, bytes, use);
  total += bytes;
  return {.registration = {data, {.owner = scope.ctx()}},
          .on_device = static_cast<std::byte*>(on_device),
          .counted = {&total, {.bytes = bytes}}};
}

pinned_file_range try_pin_file(const descriptor& file, extent range, const context_scope& scope) {
  pinned_file_range made{.mapping = file.map_for_pinning(range)};
  try {
    if (made.mapping) {
      made.pin = pin_memory(made.mapping.get(), range.size, scope, pin_for::reading);
    }
  } catch (const error&) {  // NOLINT(bugprone-empty-catch): the empty pin tells the caller
  }
  return made;
}

pinned_block::pinned_block(std::size_t bytes, const placement& place, after_fork in_child)
    : pages_(map_pages(bytes, place.numa_node, in_child)), bytes_(bytes) {
  prefaulter faults(data(), bytes);
  const auto help = [&faults](int /*index*/) {
    while (faults.step()) {
    }
  };
  const auto worthwhile = static_cast<int>(std::clamp<std::size_t>(bytes / (4 * MiB), 1, 16));
  const auto helpers = start_threads(std::min(worthwhile, place.cpu_budget) - 1, place.cpus, help);
  help(0);
}

void pinned_block::try_pin(const context_scope& scope) {
  try {
    pin(scope);
  } catch (const error&) {  // NOLINT(bugprone-empty-catch): a failed GPU fails the next call too
  }
}

}  // namespace headrace::detail

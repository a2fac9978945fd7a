#include "os/pages.hpp"

#include <linux/mempolicy.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <fstream>
#include <system_error>

#include "base/fail.hpp"
#include "os/linux/advice.hpp"
#include "os/process.hpp"

namespace headrace::detail {
namespace {

std::size_t page_bytes() noexcept {
  return static_cast<std::size_t>(getpagesize());
}

void* page_of(std::size_t address) noexcept {
  return reinterpret_cast<void*>(address / page_bytes() * page_bytes());
}

/// Only prefers the node, so that others are used when it is full. Failure is ignored, since
/// containers often forbid the call.
void prefer_node(void* data, std::size_t bytes, int node) {
  std::array<unsigned long, 16> nodes{};
  constexpr std::size_t word_bits = 8 * sizeof nodes[0];
  const auto bit = static_cast<std::size_t>(node);
  if (bit >= nodes.size() * word_bits) return;
  nodes[bit / word_bits] = 1UL << (bit % word_bits);
  syscall(SYS_mbind, data, bytes, MPOL_PREFERRED, nodes.data(), (nodes.size() * word_bits) + 1, 0);
}

std::byte* map_aligned(std::size_t bytes, std::size_t alignment, bool shared) {
  const int flags = shared ? MAP_SHARED | MAP_ANONYMOUS : MAP_PRIVATE | MAP_ANONYMOUS;
  const std::size_t slack = alignment - page_bytes();
  void* mapped = mmap(nullptr, bytes + slack, PROT_READ | PROT_WRITE, flags, -1, 0);
  if (mapped == MAP_FAILED) {
    const std::string reason = std::generic_category().message(errno);
    fail(errc::out_of_memory, "cannot map ", bytes, " bytes of host memory: ", reason);
  }
  const std::size_t start = addresses(mapped, 0).offset;
  const std::size_t before = round_up(start, alignment) - start;
  std::byte* data = static_cast<std::byte*>(mapped) + before;
  if (before != 0) munmap(mapped, before);
  if (before != slack) munmap(data + bytes, slack - before);
  return data;
}

}  // namespace

void unmap_pages::operator()(std::byte* data) const noexcept {
  // A child may not have the pages, and during exit the GPU may still be using them.
  if (may_release()) munmap(data, bytes);
}

owned_pages map_pages(std::size_t bytes, std::optional<int> numa_node, after_fork in_child) {
  refuse_more_than_host_memory(bytes);
  const std::size_t unit = bytes < huge_page_bytes ? page_bytes() : huge_page_bytes;
  bytes = round_up(bytes, unit);
  const bool shared = in_child == after_fork::shared;
  owned_pages pages(map_aligned(bytes, unit, shared), {.bytes = bytes});
  if (!shared) madvise(pages.get(), bytes, MADV_DONTFORK);
  if (unit == huge_page_bytes) madvise(pages.get(), bytes, MADV_HUGEPAGE);
  if (numa_node) prefer_node(pages.get(), bytes, *numa_node);
  return pages;
}

void unmap_ordinary_pages::operator()(std::byte* data) const noexcept {
  munmap(data, bytes);
}

ordinary_pages map_ordinary_pages(std::size_t bytes) {
  if (bytes > SIZE_MAX / 2) fail(errc::out_of_memory, bytes, " bytes are more than any memory");
  const std::size_t alignment = bytes < huge_page_bytes ? page_bytes() : huge_page_bytes;
  bytes = round_up(bytes, page_bytes());
  ordinary_pages pages(map_aligned(bytes, alignment, false), {.bytes = bytes});
  madvise(pages.get(), bytes / huge_page_bytes * huge_page_bytes, MADV_HUGEPAGE);
  return pages;
}

bool mark_unused(const ordinary_pages& pages) noexcept {
  const std::size_t bytes = pages.get_deleter().bytes;
  // The last owner may have made the pages read-only.
  return mprotect(pages.get(), bytes, PROT_READ | PROT_WRITE) == 0 &&
         madvise(pages.get(), bytes, MADV_FREE) == 0 &&
         madvise(pages.get(), bytes, MADV_DONTFORK) == 0;
}

bool mark_used(const ordinary_pages& pages) noexcept {
  return madvise(pages.get(), pages.get_deleter().bytes, MADV_DOFORK) == 0;
}

bool address_space_is_limited() noexcept {
  static const bool strict = std::ifstream("/proc/sys/vm/overcommit_memory").get() == '2';
  const auto is_limited = [](auto resource) {
    rlimit limit{};
    return getrlimit(resource, &limit) != 0 || limit.rlim_cur != RLIM_INFINITY;
  };
  return strict || is_limited(RLIMIT_AS) || is_limited(RLIMIT_DATA);
}

std::size_t host_memory_bytes() noexcept {
  struct sysinfo system{};
  return sysinfo(&system) == 0 ? system.totalram * system.mem_unit : 0;
}

bool is_resident(std::size_t address) noexcept {
  unsigned char state = 1;
  return mincore(page_of(address), 1, &state) != 0 || (state & 1U) != 0;
}

void fault_in(extent range) noexcept {
  const std::size_t bytes = range.size + (range.offset % page_bytes());
  if (madvise(page_of(range.offset), bytes, populate_write) == 0 || errno != EINVAL) return;
  touch_pages(range, page_bytes());  // Linux before 5.14 lacks MADV_POPULATE_WRITE.
}

}  // namespace headrace::detail

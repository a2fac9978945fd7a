#pragma once

#include <cstddef>
#include <memory>
#include <optional>

#include <headrace/memory.hpp>

#include "base/fail.hpp"
#include "base/units.hpp"

namespace headrace::detail {

inline constexpr std::size_t huge_page_bytes = 2 * MiB;

struct unmap_pages {
  std::size_t bytes = 0;
  void operator()(std::byte* data) const noexcept;
};
using owned_pages = std::unique_ptr<std::byte, unmap_pages>;

/// Maps zeroed memory that is meant to be pinned, in huge pages where possible, and preferably on
/// `numa_node`. The pages are not resident yet. A forked child never gets a private copy of them,
/// since copy-on-write would move them while the GPU uses them.
owned_pages map_pages(std::size_t bytes, std::optional<int> numa_node, after_fork in_child);

struct unmap_ordinary_pages {
  std::size_t bytes = 0;
  void operator()(std::byte* data) const noexcept;
};
/// Private pages like those of `malloc`, of which a forked child gets a copy.
using ordinary_pages = std::unique_ptr<std::byte, unmap_ordinary_pages>;

/// Maps pages that are not resident yet. Only whole huge pages within `bytes` are huge, so the
/// memory in use never exceeds `bytes` by more than a small page.
ordinary_pages map_ordinary_pages(std::size_t bytes);

/// Lets the system take the pages back whenever it needs memory, without swapping them, and leaves
/// them out of forked children. Returns false if the system cannot do that.
bool mark_unused(const ordinary_pages& pages) noexcept;
/// Follows `mark_unused`. The contents are unspecified, and each page is safe from being taken back
/// once it has been written.
bool mark_used(const ordinary_pages& pages) noexcept;

/// Whether unused pages could make an allocation fail, even though the system may take them back.
/// That is so on Windows, and under `ulimit -v`, `ulimit -d` and strict overcommit.
bool address_space_is_limited() noexcept;

/// The size of the host's memory, or 0 if the system does not say.
std::size_t host_memory_bytes() noexcept;

inline void refuse_more_than_host_memory(std::size_t bytes_to_pin) {
  if (const std::size_t total = host_memory_bytes(); total != 0 && bytes_to_pin >= total) {
    fail(errc::out_of_memory, "cannot pin ", bytes_to_pin, " bytes: the host has only ", total);
  }
}

/// Whether the page at `address` is in memory. True also if that cannot be found out.
bool is_resident(std::size_t address) noexcept;

/// Faults a range of addresses in for writing, without changing its contents.
void fault_in(extent range) noexcept;

/// Does the work of `fault_in` a page at a time. The accesses are atomic, since earlier work may
/// still be writing there.
inline void touch_pages(extent range, std::size_t page_bytes) noexcept {
  for (std::size_t at = range.offset; at < range.end(); at = round_up(at + 1, page_bytes)) {
    __atomic_fetch_or(reinterpret_cast<volatile unsigned char*>(at), 0, __ATOMIC_RELAXED);
  }
}

}  // namespace headrace::detail

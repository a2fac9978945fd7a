#include "os/pages.hpp"

#include "base/fail.hpp"
#include "os/process.hpp"
#include "os/windows/win32.hpp"
// This header needs <windows.h> before it.
#include <psapi.h>

namespace headrace::detail {
namespace {

constexpr std::size_t page_bytes = 4 * KiB;

/// The pages are small, since large ones need a privilege that few accounts have.
std::byte* commit_pages(std::size_t bytes, std::optional<int> numa_node) {
  constexpr DWORD no_preferred_node = ~DWORD{0};
  void* const data = VirtualAllocExNuma(
      GetCurrentProcess(), nullptr, bytes, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE,
      numa_node ? static_cast<DWORD>(*numa_node) : no_preferred_node);
  if (data == nullptr) {
    const std::string reason = last_system_error().message();
    fail(errc::out_of_memory, "cannot map ", bytes, " bytes of host memory: ", reason);
  }
  return static_cast<std::byte*>(data);
}

}  // namespace

void unmap_pages::operator()(std::byte* data) const noexcept {
  // During exit the GPU may still be using the pages.
  if (may_release()) VirtualFree(data, 0, MEM_RELEASE);
}

owned_pages map_pages(std::size_t bytes, std::optional<int> numa_node, after_fork /*in_child*/) {
  refuse_more_than_host_memory(bytes);
  bytes = round_up(bytes, bytes < huge_page_bytes ? page_bytes : huge_page_bytes);
  return {commit_pages(bytes, numa_node), {.bytes = bytes}};
}

void unmap_ordinary_pages::operator()(std::byte* data) const noexcept {
  VirtualFree(data, 0, MEM_RELEASE);
}

ordinary_pages map_ordinary_pages(std::size_t bytes) {
  return {commit_pages(bytes, {}), {.bytes = round_up(bytes, page_bytes)}};
}

bool mark_unused(const ordinary_pages& /*pages*/) noexcept {
  return false;  // Even discarded pages count against the system's commit limit.
}

bool mark_used(const ordinary_pages& /*pages*/) noexcept {
  return true;
}

bool address_space_is_limited() noexcept {
  return true;
}

std::size_t host_memory_bytes() noexcept {
  MEMORYSTATUSEX host{};
  host.dwLength = sizeof host;
  return GlobalMemoryStatusEx(&host) != 0 ? host.ullTotalPhys : 0;
}

bool is_resident(std::size_t address) noexcept {
  PSAPI_WORKING_SET_EX_INFORMATION page{};
  page.VirtualAddress = reinterpret_cast<void*>(address);
  return QueryWorkingSetEx(GetCurrentProcess(), &page, sizeof page) == 0 ||
         page.VirtualAttributes.Valid != 0;
}

void fault_in(extent range) noexcept {
  touch_pages(range, page_bytes);
}

}  // namespace headrace::detail

#include "os.hpp"

#include <dlfcn.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdlib>

namespace binding::os {

bool is_main_thread() noexcept {
  return gettid() == getpid();
}

void hang() {
  while (true) pause();
}

bool around_fork(void (*before)(), void (*after)()) noexcept {
  return pthread_atfork(before, after, after) == 0;
}

void set_exit_failure(bool fails) noexcept {
  static std::atomic<pid_t> failing_process{0};
  // glibc lets a handler call `exit` again. The remaining handlers then run with the new status.
  [[maybe_unused]] static const int registered = on_exit(
      [](int status, void* /*unused*/) {
        // NOLINTNEXTLINE(concurrency-mt-unsafe)
        if (status == EXIT_SUCCESS && failing_process == getpid()) std::exit(EXIT_FAILURE);
      },
      nullptr);
  failing_process = fails ? getpid() : 0;
}

bool has_cuda_started() noexcept {
  void* const driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  if (driver == nullptr) return false;
  // Like nearly every function of the driver, this one fails until `cuInit` has been called.
  const auto count_gpus = reinterpret_cast<int (*)(int*)>(dlsym(driver, "cuDeviceGetCount"));
  int gpus = 0;
  const bool has_started = count_gpus != nullptr && count_gpus(&gpus) == 0;
  dlclose(driver);
  return has_started;
}

bool is_readable(std::uintptr_t address) noexcept {
  // The kernel reads the bytes as a path, and reports a bad address instead of faulting.
  return access(reinterpret_cast<const char*>(address), F_OK) == 0 || errno != EFAULT;
}

void advise_huge_pages(std::uintptr_t low, std::uintptr_t high) noexcept {
  constexpr std::uintptr_t huge_page_bytes = 2 << 20U;
  const std::uintptr_t first = (low + huge_page_bytes - 1) / huge_page_bytes * huge_page_bytes;
  const std::uintptr_t end = high / huge_page_bytes * huge_page_bytes;
  if (first < end) madvise(reinterpret_cast<void*>(first), end - first, MADV_HUGEPAGE);
}

}  // namespace binding::os

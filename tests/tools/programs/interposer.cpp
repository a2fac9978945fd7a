// Someone else's preloaded library. It finds what it wraps in both of the usual ways.
#include <cuda.h>
#include <dlfcn.h>
#include <unistd.h>

#include <cstdio>

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" {

uid_t getuid() noexcept {
  const auto next = reinterpret_cast<decltype(&getuid)>(dlsym(RTLD_NEXT, "getuid"));
  std::fputs(next != &getuid ? "interposer found the next\n" : "interposer found itself\n", stderr);
  return next != &getuid ? next() : 0;
}

CUresult cuMemcpyHtoD_v2(CUdeviceptr dst, const void* src, size_t bytes) {
  std::fputs("interposer copies\n", stderr);
  void* const real = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuMemcpyHtoD_v2");
  return reinterpret_cast<decltype(&cuMemcpyHtoD_v2)>(real)(dst, src, bytes);
}
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

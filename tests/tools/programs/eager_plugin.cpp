// A library whose constructor waits for a thread that copies, while the loader's lock is held.
#include <cuda.h>

#include <cstdio>
#include <thread>
#include <vector>

namespace {

[[gnu::constructor]] void upload_tables() {
  CUcontext context = nullptr;
  CUdeviceptr gpu = 0;
  const std::vector<char> tables(std::size_t{8} << 20U, 1);
  cuCtxGetCurrent(&context);
  cuMemAlloc(&gpu, tables.size());
  std::thread([&] {
    cuCtxSetCurrent(context);
    std::printf("copied: %d\n", cuMemcpyHtoD(gpu, tables.data(), tables.size()));
  }).join();
}

}  // namespace

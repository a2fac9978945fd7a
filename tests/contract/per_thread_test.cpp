// As `nvcc --default-stream per-thread` would. The other files of this program are built without
// it.
#define CUDA_API_PER_THREAD_DEFAULT_STREAM

#include <cuda_runtime_api.h>

#include <thread>

#include "support/gpu.hpp"

namespace {

TEST(PerThread, StreamZeroFollowsTheCompilationUnit) {
  EXPECT_EQ(hr::stream_ref().get(), cudaStreamPerThread);
  EXPECT_EQ(hr::stream_ref(nullptr).get(), cudaStreamPerThread);
  EXPECT_EQ(hr::stream_ref(cudaStreamLegacy).get(), cudaStreamLegacy);
}

TEST(PerThread, OneHandleNamesAStreamForEachThread) {
  hr::engine engine(small_rings());
  const bytes sent = random_bytes(3 * MiB);
  guarded_device late(sent.size());
  guarded_device device(sent.size());
  guarded_host received(sent.size());

  stall held(nullptr);
  const hr::transfer up = engine.copy_async(late.data(), sent.data(), sent.size());
  std::jthread([&] {
    const hr::transfer own = engine.copy_async(device.data(), sent.data(), sent.size());
    engine.copy(received.data(), device.data(), sent.size());
    EXPECT_FALSE(up.ready());
  }).join();
  held.release();
  std::jthread([&] { up.wait(); }).join();
  EXPECT_TRUE(received.holds(sent));
  EXPECT_TRUE(late.holds(sent));
}

}  // namespace

#include "soak/habits.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <cstring>
#include <thread>
#include <vector>

#include "soak/gpu_work.hpp"

namespace {

void pause_up_to(const world& all, std::chrono::milliseconds longest, dice& choose) {
  const auto steps = choose.below(static_cast<std::size_t>(longest / 2ms));
  for (std::size_t step = 0; step <= steps && !all.stopping; ++step) {
    std::this_thread::sleep_for(2ms);
  }
}

void expect_cuda(world& all, cudaError_t status, const char* what) {
  all.expect(testing::AssertionResult(status == cudaSuccess) << cudaGetErrorName(status), what);
}

void free_by_runtime(world& all, dice& choose, std::span<std::byte> pages) {
  static std::atomic<std::size_t> kernels_used{0};
  auto mode = cudaStreamCaptureModeRelaxed;  // Another thread is capturing.
  cudaThreadExchangeStreamCaptureMode(&mode);
  void* memory = nullptr;
  expect_cuda(all, cudaMalloc(&memory, pages.size()), "cudaMalloc");
  expect_cuda(all, cudaFree(memory), "cudaFree");
  expect_cuda(all, cudaHostAlloc(&memory, pages.size(), 0), "cudaHostAlloc");
  expect_cuda(all, cudaFreeHost(memory), "cudaFreeHost");
  expect_cuda(all, cudaHostRegister(pages.data(), pages.size(), 0), "cudaHostRegister");
  expect_cuda(all, cudaHostUnregister(pages.data()), "cudaHostUnregister");
  if (kernels_used == 0 || choose.one_in(24)) {
    launch_unused_kernel(kernels_used++, cudaStreamPerThread);
  }
  expect_cuda(all, cudaGetLastError(), "a first launch");
  cudaThreadExchangeStreamCaptureMode(&mode);
}

}  // namespace

void free_unpin_and_load(world& all, dice& choose) {
  pause_up_to(all, 600ms, choose);
  if (!all.may_free) return;
  const std::size_t size = 8 * KiB * choose.size_up_to(all.largest / (64 * KiB));
  const auto pages = mapped_memory(size);
  if (!hr::is_emulated()) free_by_runtime(all, choose, {pages.get(), size});

  const byte_view source = byte_view(all.pool(1).plain).subspan(choose.below(all.largest), size);
  const hr::stream stream;
  hr::device_buffer gpu(size);
  const hr::scoped_pin half(pages.get() + (choose.one_in(2) ? 0 : size / 2), size / 2);
  hr::copy(gpu.data(), source.data(), size, stream);
  hr::copy_async(pages.get(), gpu.data(), size, stream).wait();
  all.expect(same({pages.get(), size}, source), "a copy to memory that is half pinned");
  all.counts.bytes += 2 * size;
}

void fork_a_child(world& all, dice& choose) {
  constexpr int status_of_child = 42;
  const pid_t child = fork();
  if (child == 0) {
    alarm(30);
    // A sanitizer's allocator may have been locked by another thread.
    const bool refused =
        sanitized || throws(hr::errc::invalid_state, "forked", [&] { (void)hr::stats(); });
    _exit(refused ? status_of_child : 1);
  }
  int status = 0;
  const bool passed = child > 0 && waitpid(child, &status, 0) == child &&
                      testing::ExitedWithCode(status_of_child)(status);
  all.expect(testing::AssertionResult(passed) << "status " << status, "a forked child");
  pause_up_to(all, hr::is_emulated() ? 3s : 30s, choose);
}

void fill_the_cores(const world& all, dice& choose) {
  std::vector<std::jthread> spinners(std::thread::hardware_concurrency());
  for (std::jthread& each : spinners) {
    each = std::jthread([](const std::stop_token& stop) {
      while (!stop.stop_requested()) {
      }
    });
  }
  pause_up_to(all, 300ms, choose);
  spinners.clear();
  pause_up_to(all, 900ms, choose);
}

void capture_globally(world& all, dice& choose) {
  thread_local const hr::stream stream;
  thread_local hr::pinned_buffer pinned(KiB);
  const std::span data(static_cast<std::byte*>(pinned.data()), pinned.size());
  const std::size_t offset = choose.below(all.largest);
  std::memcpy(data.data(), &all.pool(1).plain[offset], data.size());

  expect_cuda(all, cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal), "a capture");
  queue_flip(all, data, data, stream);
  pause_up_to(all, 40ms, choose);
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t runnable = nullptr;
  expect_cuda(all, cudaStreamEndCapture(stream, &graph), "the end of a capture");
  expect_cuda(all, cudaGraphInstantiate(&runnable, graph, 0), "instantiating a graph");
  expect_cuda(all, cudaGraphLaunch(runnable, stream), "launching a graph");
  stream.synchronize();
  all.expect(same(data, {&all.pool(1).flipped[offset], data.size()}), "a captured kernel");
  cudaGraphExecDestroy(runnable);
  cudaGraphDestroy(graph);
}

void fill_the_gpu(const world& all, dice& choose) {
  thread_local const hr::stream stream;
  for (std::size_t left = choose.below(50); left != 0; --left) launch_wide_spin(500us, stream);
  stream.synchronize();
  pause_up_to(all, 200ms, choose);
}

void copy_at_length(world& all, dice& choose) {
  constexpr std::size_t most = 200 * MiB;
  thread_local const hr::stream stream;
  thread_local hr::device_buffer gpu(most);
  thread_local bytes sent(most);
  const std::size_t words = (most - choose.below(64 * MiB)) / 2;
  const byte_view period = byte_view(all.pool(2).plain).subspan(2 * choose.below(KiB));
  for (std::size_t at = 0; at < most; at += period.size()) {
    std::memcpy(&sent[at], period.data(), std::min(period.size(), most - at));
  }
  guarded_host received(2 * words);
  const hr::view from(sent.data(), hr::dtype::u16, {words});
  const hr::view on_gpu(gpu.data(), choose.one_in(4) ? hr::dtype::u8 : hr::dtype::u16, {words});
  const hr::view to(received.data(), hr::dtype::u16, {words});
  const hr::copy_options options{.pack = choose.one_in(4)};
  queue_slow_work(stream);
  if (choose.one_in(2)) {
    hr::copy(on_gpu, from, stream, options);
    hr::copy(to, on_gpu, stream);
  } else {
    const hr::transfer up = hr::copy_async(on_gpu, from, stream, options);
    hr::copy_async(to, on_gpu, stream).wait();
  }
  all.expect(received.holds(byte_view(sent).first(2 * words)), "a long copy");
  all.counts.bytes += 2 * words * size_of(on_gpu.type());
  pause_up_to(all, 500ms, choose);
}

/// One fault at a time: to Headrace, two waits that fail in a row mean that the GPU has stopped.
void inject_fault(const world& all, dice& choose) {
  emulation().pin_limit = choose.one_in(4) ? emulation().pinned_bytes() : SIZE_MAX;
  const std::uint64_t errors = all.counts.errors;
  emulation().calls_until_fault = static_cast<std::int64_t>(1 + choose.below(500));
  for (int waits = 0; waits < 150 && all.counts.errors == errors && !all.stopping;) {
    std::this_thread::sleep_for(2ms);
    if (emulation().calls_until_fault <= 0) ++waits;
  }
}

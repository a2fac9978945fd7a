/// What small calls cost in driver calls and allocations. Their speed depends on little else.
#include <algorithm>
#include <cstdlib>
#include <functional>
#include <new>

#include "support/gpu.hpp"
#include "support/shapes.hpp"

namespace {

thread_local std::size_t allocations = 0;

class CallCost : public testing::Test {
 protected:
  hr::engine engine;
  hr::stream stream;
  hr::device_buffer device{64 * KiB};
  hr::pinned_buffer pinned{4 * KiB};
  bytes host = random_bytes(64 * KiB);
};

TEST_F(CallCost, ASmallPlainCopyAllocatesNothing) {
  if (hr::is_emulated() || sanitized) GTEST_SKIP() << "needs a GPU, since the emulation allocates";
  const auto copy_all = [&] {
    engine.copy(device.data(), host.data(), 4 * KiB, stream);
    engine.copy(device.data(), pinned.data(), 4 * KiB, stream);
    engine.copy(host.data(), device.data(), 4 * KiB, stream);
    engine.copy(device.data(), host.data(), 4 * KiB, hr::stream_ref().synchronous());
  };
  copy_all();
  const std::size_t before = allocations;
  copy_all();
  EXPECT_EQ(allocations, before);
}

/// The emulation counts the calls that can fail, which leaves out entering the context.
TEST_F(CallCost, EachKindOfSmallCopyMakesAFixedNumberOfDriverCalls) {
  if (!hr::is_emulated()) GTEST_SKIP() << "needs the emulated device";
  // The count is that of all threads, and one may still be cleaning up after an earlier test's
  // park.
  const auto calls_of = [&](const auto&... arguments) {
    std::int64_t fewest = INT64_MAX;
    for (int turn = 0; turn < 3; ++turn) {
      stream.synchronize();
      emulation().calls_until_fault = 0;
      engine.copy(arguments...);
      fewest = std::min(fewest, -emulation().calls_until_fault.load());
    }
    return fewest;
  };
  EXPECT_EQ(calls_of(device.data(), host.data(), 4 * KiB, stream), 5);
  EXPECT_EQ(calls_of(host.data(), device.data(), 4 * KiB, stream), 6);
  EXPECT_EQ(calls_of(device.data(), pinned.data(), 4 * KiB, stream), 6);
  EXPECT_EQ(calls_of(device.data(), host.data(), 4 * KiB), 6);
  EXPECT_EQ(calls_of(device.data(), host.data(), 4 * KiB, hr::stream_ref(nullptr).synchronous()),
            7);
  EXPECT_EQ(calls_of(every_second(device.data(), host.data(), 2, KiB), stream), 10);
  EXPECT_EQ(calls_of(hr::view(device.data(), hr::dtype::u8, {KiB}),
                     hr::view(host.data(), hr::dtype::u16, {KiB}), stream),
            5);
}

TEST_F(CallCost, WithoutKernelsPiecesOfOneSizeShareDriverCalls) {
  if (!hr::is_emulated()) GTEST_SKIP() << "needs the emulated device";
  constexpr std::size_t count = 1000;
  hr::engine without_kernels({.kernels = false});
  const auto calls_of = [&](hr::engine& chosen, bool kernels, std::size_t most_skew) {
    auto random = make_random();
    std::vector<hr::piece> pieces;
    for (std::size_t n = 0; n < count; ++n) {
      const std::size_t place = (n * 37 % count * 64) + (random() % (most_skew + 1));
      pieces.push_back({.dst = static_cast<std::byte*>(device.data()) + place,
                        .src = &host[n * 64],
                        .bytes = 16});
    }
    chosen.copy(pieces, stream, {.kernels = kernels});
    stream.synchronize();  // On a busy stream, the call would look up each source.
    emulation().calls_until_fault = 0;
    chosen.copy(pieces, stream, {.kernels = kernels});
    return -emulation().calls_until_fault.load();
  };
  // Some calls are those of the chunks.
  EXPECT_LT(calls_of(engine, false, 0), count / 5);
  EXPECT_LT(calls_of(without_kernels, true, 0), count / 5);
  EXPECT_LT(calls_of(engine, false, 40), count * 7 / 10);
}

}  // namespace

#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
// NOLINTBEGIN(*-no-malloc, *-inconsistent-declaration-parameter-name)
[[gnu::noinline]] void* operator new(std::size_t size) {
  ++allocations;
  if (void* const memory = std::malloc(size)) return memory;
  throw std::bad_alloc();
}
[[gnu::noinline]] void operator delete(void* memory) noexcept {
  std::free(memory);
}
[[gnu::noinline]] void operator delete(void* memory, std::size_t /*size*/) noexcept {
  std::free(memory);
}
// NOLINTEND(*-no-malloc, *-inconsistent-declaration-parameter-name)
#endif

/// Every API at once, for as long as `run.py` asks through the environment.
#include <malloc.h>

#include <algorithm>
#include <cstdio>
#include <deque>
#include <filesystem>
#include <thread>

#include "os/environment.hpp"
#include "soak/habits.hpp"
#include "soak/round.hpp"
#include "soak/trip.hpp"
#include "support/proc_files.hpp"

namespace {

using hr::detail::divide_up;
using hr::detail::environment_bytes;
using hr::detail::environment_integer;
using std::chrono::milliseconds;

/// What the process holds, apart from the lanes of the engines that outlast a round.
struct footprint {
  footprint() {
    drop_spare_pipeline();
    hr::empty_cache();
    hr::stream().synchronize();          // Releases what host functions have captured.
    std::this_thread::sleep_for(300ms);  // Some threads, and idle emulated streams, linger.
    malloc_trim(0);
    const auto heap_use = mallinfo2();
    heap = heap_use.uordblks + heap_use.hblkhd;
    const std::size_t lanes = hr::stats().pinned_bytes;
    resident = status_bytes("VmRSS:") - std::min(lanes, status_bytes("VmRSS:"));
    files = static_cast<std::size_t>(
        std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {}));
    threads = workers().size();
    std::size_t total = 0;
    if (hr::is_emulated()) {
      objects = emulation().live_objects();
    } else if (cudaMemGetInfo(&on_gpu, &total) == cudaSuccess) {
      on_gpu = total - on_gpu;
    }
  }

  std::size_t heap = 0, resident = 0, files = 0, threads = 0, objects = 0, on_gpu = 0;
};

class Soak : public testing::Test {
 protected:
  /// Only the first arena gives all of its free memory back to the system.
  static void SetUpTestSuite() { mallopt(M_ARENA_MAX, 1); }  // NOLINT(concurrency-mt-unsafe)

  static std::size_t largest_copy() {
    const std::size_t on_emulation = sanitized ? MiB : 4 * MiB;
    return environment_bytes("SOAK_LARGEST").value_or(hr::is_emulated() ? on_emulation : 48 * MiB);
  }

  static std::vector<habit> habits() {
    if (hr::is_emulated()) return {free_unpin_and_load, fork_a_child, fill_the_cores};
    return {free_unpin_and_load, fork_a_child, fill_the_cores,
            capture_globally,    fill_the_gpu, copy_at_length};
  }

  /// Returns early after a failure.
  void await(milliseconds least_time, std::size_t least_bytes = 0) const {
    const auto end = std::chrono::steady_clock::now() + least_time;
    const std::uint64_t enough = all.counts.bytes + least_bytes;
    while (!all.stopping && (std::chrono::steady_clock::now() < end || all.counts.bytes < enough)) {
      std::this_thread::sleep_for(1ms);
    }
  }

  void run_for(milliseconds least_time, std::size_t least_bytes) {
    run_round(all, habits(), std::min<milliseconds>(least_time / 4, 3s),
              [&] { await(least_time, least_bytes); });
  }

  /// The slack is for caches that grow to a limit: the driver's, and the allocator's.
  static void expect_no_leak(const footprint& before) {
    const footprint after;
    const auto grown = [](std::size_t now, std::size_t then) {
      return (static_cast<double>(now) - static_cast<double>(then)) / MiB;
    };
    std::printf("grew by %.1f MiB of heap and %.1f MiB resident\n", grown(after.heap, before.heap),
                grown(after.resident, before.resident));
    EXPECT_EQ(after.files, before.files);
    EXPECT_EQ(after.threads, before.threads);
    EXPECT_LE(after.objects, before.objects + (2 * lanes));  // Each has a pin and an event.
    if (sanitized) return;
    EXPECT_LT(after.heap, before.heap + (16 * MiB));
    EXPECT_LT(after.resident, before.resident + (128 * MiB));
    if (!hr::is_emulated() && !environment_integer("SOAK_SHARES_GPU")) {
      std::printf("grew by %.1f MiB on the GPU\n", grown(after.on_gpu, before.on_gpu));
      EXPECT_LT(after.on_gpu, before.on_gpu + (64 * MiB));
    }
  }

  static constexpr std::size_t lanes = 12 + 4;
  const milliseconds time{environment_integer("SOAK_MILLISECONDS").value_or(2000)};
  const milliseconds warm_up_time = std::min<milliseconds>(time / 8, 10s);
  world all{largest_copy()};
};

TEST_F(Soak, BesideAHostileProgram) {
  run_for(warm_up_time, 0);
  const footprint before;
  const auto start = std::chrono::steady_clock::now();
  const std::uint64_t bytes_before = all.counts.bytes;
  if (!HasFailure()) run_for(time, environment_bytes("SOAK_BYTES").value_or(16 * all.largest));

  drop_spare_pipeline();
  hr::empty_cache();
  const hr::engine_stats stats = hr::stats();
  std::printf("checked %.1f GB in %.0f s; %lu actions\n",
              static_cast<double>(all.counts.bytes - bytes_before) / 1e9,
              std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count(),
              all.counts.actions.load());
  std::printf("GB by route: %.1f staged, %.1f direct, %.1f fallback; %.1f by kernel\n",
              static_cast<double>(stats.staged_bytes) / 1e9,
              static_cast<double>(stats.direct_bytes) / 1e9,
              static_cast<double>(stats.fallback_bytes) / 1e9,
              static_cast<double>(stats.kernel_bytes) / 1e9);
  EXPECT_GT(stats.staged_bytes, 0);
  EXPECT_LE(stats.pinned_bytes - all.narrow_engine.stats().pinned_bytes, 128 * MiB);
  expect_no_leak(before);
}

/// The threads share three streams here. A GPU has eight hardware queues, and among more streams
/// some would wait behind the stalled one whatever Headrace does.
TEST_F(Soak, BesideAStalledStream) {
  const std::array<hr::stream, 4> streams;
  std::deque<dice> choices;
  std::deque<trip> trips;
  for (std::size_t n = 0; n < 16; ++n) {
    trips.emplace_back(all, choices.emplace_back(make_random()), byte_view(), streams[1 + (n % 3)]);
  }
  const auto travel_for = [&](milliseconds least_time) {
    const auto end = std::chrono::steady_clock::now() + least_time;
    const auto travel = [&](trip* mine) {
      do {
        all.attempt([&] {
          mine->start(nullptr, 100us);
          mine->finish();
        });
      } while (!all.stopping && std::chrono::steady_clock::now() < end);
    };
    std::deque<std::jthread> threads;
    for (trip& each : trips) threads.emplace_back(travel, &each);
  };
  travel_for(0ms);  // The first launch of a kernel would wait for the stall.

  const byte_view sent = byte_view(all.pool(1).plain).first(std::min(all.largest, 4 * MiB));
  guarded_device device(sent.size());
  guarded_host received(sent.size());
  const std::uint64_t before = all.counts.bytes;
  stall held(streams[0]);
  std::vector<hr::transfer> pending;  // Twice as many as there are lanes.
  for (std::size_t at = 0; at < sent.size(); at += divide_up(sent.size(), lanes)) {
    const std::size_t size = std::min(divide_up(sent.size(), lanes), sent.size() - at);
    pending.push_back(hr::copy_async(device.data() + at, &sent[at], size, streams[0]));
    pending.push_back(hr::copy_async(received.data() + at, device.data() + at, size, streams[0]));
  }
  travel_for(std::min<milliseconds>(time, 5s));
  EXPECT_TRUE(std::ranges::none_of(pending, &hr::transfer::ready));
  held.release();
  pending.back().wait();
  EXPECT_TRUE(received.holds(sent));
  std::printf("checked %.1f GB during the stall\n",
              static_cast<double>(all.counts.bytes - before) / 1e9);
}

TEST_F(Soak, ThroughFaultsALostContextAndAReset) {
  if (!hr::is_emulated()) GTEST_SKIP() << "needs the emulated device";
  run_for(warm_up_time, 0);
  const footprint before;

  all.errors_allowed = true;
  run_round(all, {free_unpin_and_load}, time / 8, [&] {
    dice choose(make_random());
    const auto end = std::chrono::steady_clock::now() + time;
    while (!all.stopping && (std::chrono::steady_clock::now() < end || all.counts.errors < 5)) {
      inject_fault(all, choose);
    }
    emulation().pin_limit = SIZE_MAX;
    await(20ms);
    emulation().lose_context(0);  // As a faulting kernel does.
    await(100ms);
  });
  std::printf("%lu errors in %lu actions\n", all.counts.errors.load(), all.counts.actions.load());
  emulation().calls_until_fault = 0;
  all.errors_allowed = false;

  emulation().reset(0);
  if (!HasFailure()) run_for(warm_up_time, all.largest);
  expect_no_leak(before);
}

/// Ends the process with status 42.
TEST_F(Soak, DISABLED_ExitInMidTransfer) {
  all.exits = true;
  dice choose(make_random());
  run_round(all, {}, choose.one_in(4) ? 20ms : 1h, [&] {
    await(milliseconds(choose.below(100)), choose.below(4 * all.largest));
    const auto leave = [this] {
      all.leaving = true;
      std::this_thread::sleep_for(20ms);
      std::exit(HasFailure() ? 1 : 42);  // NOLINT(concurrency-mt-unsafe): that is the test
    };
    if (choose.one_in(3)) std::thread(leave).join();
    leave();
  });
}

}  // namespace

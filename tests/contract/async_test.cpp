#include <algorithm>
#include <thread>

#include "support/gpu.hpp"

namespace {

/// By size: smaller than a worker is worth, within a slot or two, and several laps of the ring.
class Async : public testing::TestWithParam<std::size_t> {
 protected:
  const std::size_t size = GetParam();
  const bytes sent = random_bytes(size);
  hr::engine engine{small_rings()};
  hr::stream stream;
};

INSTANTIATE_TEST_SUITE_P(Sizes, Async, testing::Values(100, slot + 1, (3 * small_ring) + 9));

TEST_P(Async, ReturnsEarlyAndTouchesNothingBeforeItsTurn) {
  guarded_device device(sent);
  guarded_host received(size);
  stall held(stream);
  const hr::transfer down = engine.copy_async(received.data(), device.data(), size, stream);
  std::this_thread::sleep_for(10ms);
  EXPECT_FALSE(down.ready());
  EXPECT_TRUE(received.holds(poisoned(size)));
  held.release();
  while (!down.ready()) std::this_thread::yield();
  EXPECT_TRUE(received.holds(sent));
}

TEST_P(Async, ReadsTheSourceInStreamOrder) {
  bytes source = poisoned(size);
  guarded_device device(size);
  queue_slow_work(stream);
  stream.enqueue([&] { std::ranges::copy(sent, source.begin()); });
  const hr::transfer up = engine.copy_async(device.data(), source.data(), size, stream);
  stream.enqueue([&] { std::ranges::fill(source, poison); });
  stream.synchronize();
  EXPECT_TRUE(up.ready());
  EXPECT_TRUE(device.holds(sent));
}

TEST_P(Async, LaterHostFunctionSeesTheDownload) {
  guarded_device device(sent);
  bytes received = poisoned(size);
  bytes seen;
  queue_slow_work(stream);
  const hr::transfer down = engine.copy_async(received.data(), device.data(), size, stream);
  stream.enqueue([&] { seen = received; });
  stream.synchronize();
  EXPECT_TRUE(same(seen, sent));
}

TEST_P(Async, LaterBlockingUploadSeesTheDownloadThroughAnyEngine) {
  guarded_device from(sent);
  guarded_device to(size);
  bytes between = poisoned(size);
  queue_slow_work(stream);
  const hr::transfer down = engine.copy_async(between.data(), from.data(), size, stream);
  hr::copy(to.data(), between.data(), size, stream);
  stream.synchronize();
  EXPECT_TRUE(to.holds(sent));
}

TEST_P(Async, LaterBlockingUploadSeesADownloadIntoAPinnedPartOfItsSource) {
  guarded_device from(sent);
  bytes around = random_bytes(size + (32 * KiB));
  guarded_device to(around.size());
  const hr::scoped_pin middle(&around[16 * KiB], size);
  queue_slow_work(stream);
  const hr::transfer down = engine.copy_async(&around[16 * KiB], from.data(), size, stream);
  engine.copy(to.data(), around.data(), around.size(), stream);
  stream.synchronize();
  EXPECT_TRUE(to.holds(around));
}

TEST_P(Async, DroppingOrReplacingATransferWaitsForIt) {
  guarded_device device(sent);
  guarded_host dropped(size);
  guarded_host replaced(size);
  queue_slow_work(stream);
  {
    const hr::transfer down = engine.copy_async(dropped.data(), device.data(), size, stream);
  }
  EXPECT_TRUE(dropped.holds(sent));
  queue_slow_work(stream);
  hr::transfer down = engine.copy_async(replaced.data(), device.data(), size, stream);
  down = hr::transfer();
  EXPECT_TRUE(replaced.holds(sent));
  EXPECT_TRUE(down.ready());
}

TEST_P(Async, PinnedMemoryReturnsEarlyToo) {
  guarded_device device(sent);
  hr::pinned_buffer pinned(size);
  stall held(stream);
  const hr::transfer down = engine.copy_async(pinned.data(), device.data(), size, stream);
  EXPECT_FALSE(down.ready());
  held.release();
  down.wait();
  EXPECT_TRUE(same({static_cast<std::byte*>(pinned.data()), size}, sent));
  EXPECT_EQ(engine.stats().direct_bytes, size);
}

TEST_P(Async, TransferOutlivesItsStreamAndEngine) {
  guarded_device device(sent);
  guarded_host received(size);
  queue_slow_work(stream, 20ms);
  const hr::transfer down = engine.copy_async(received.data(), device.data(), size, stream);
  stream = hr::stream();
  engine = hr::engine({.pinned_budget_bytes = 0});
  down.wait();
  EXPECT_TRUE(received.holds(sent));
}

TEST_P(Async, SeveralThreadsMayWait) {
  guarded_device device(sent);
  guarded_host received(size);
  queue_slow_work(stream);
  const hr::transfer down = engine.copy_async(received.data(), device.data(), size, stream);
  const auto check = [&] {
    down.wait();
    EXPECT_TRUE(received.holds(sent));
  };
  const std::jthread other(check);
  check();
}

TEST_P(Async, KeepsStreamOrderWithoutAnyLane) {
  hr::engine bare({.pinned_budget_bytes = 0});
  bytes source = poisoned(size);
  guarded_device device(size);
  queue_slow_work(stream);
  stream.enqueue([&] { std::ranges::copy(sent, source.begin()); });
  bare.copy_async(device.data(), source.data(), size, stream).wait();
  EXPECT_TRUE(device.holds(sent));
}

TEST_P(Async, NeedsNoHelpFromItsCallerEvenWithOneThread) {
  hr::engine lone({.threads = 1, .pinned_budget_bytes = 2 * MiB});
  guarded_device device(sent);
  guarded_host received(size);
  queue_slow_work(stream, 20ms);  // Long enough for the worker to doze off.
  const hr::transfer down = lone.copy_async(received.data(), device.data(), size, stream);
  stream.synchronize();
  EXPECT_TRUE(received.holds(sent));
}

TEST(Stalled, StreamQueuesAnyNumberOfCopiesOnOneLane) {
  const std::size_t count =
      behind_wddm() ? 20 : 60;  // Host functions fill a stream's queue sooner.
  constexpr std::size_t size = 100'001;
  hr::engine engine(small_rings());
  const hr::stream stream;
  const bytes sent = random_bytes(count * size);
  guarded_device device(size);
  guarded_host received(sent.size());
  std::vector<hr::transfer> transfers;
  stall held(stream);
  for (std::size_t at = 0; at < sent.size(); at += size) {
    transfers.push_back(engine.copy_async(device.data(), &sent[at], size, stream));
    transfers.push_back(engine.copy_async(received.data() + at, device.data(), size, stream));
  }
  EXPECT_EQ(engine.stats().pinned_bytes, 2 * MiB);
  held.release();
  transfers.back().wait();
  EXPECT_TRUE(received.holds(sent));
}

TEST(Stalled, ShortUploadKeepsItsLaneUntilItHasRun) {
  hr::engine engine({.pinned_budget_bytes = 16 * MiB});
  const hr::stream stalled;
  const hr::stream other;
  const bytes late_sent = random_bytes(slot);
  const bytes sent = random_bytes(9 * MiB);
  guarded_device late(slot);
  guarded_device device(sent.size());
  stall held(stalled);
  engine.copy(late.data(), late_sent.data(), slot, stalled);
  engine.copy(device.data(), sent.data(), sent.size(), other);
  other.synchronize();
  EXPECT_EQ(engine.stats().pinned_bytes, 8 * MiB);
  held.release();
  stalled.synchronize();
  EXPECT_TRUE(late.holds(late_sent));
  EXPECT_TRUE(device.holds(sent));
}

TEST(Stalled, StreamsThatTakeTurnsShareOneLane) {
  hr::engine engine;
  for (int turn = 0; turn < 3; ++turn) {
    const hr::stream stream;
    const bytes sent = random_bytes(MiB);
    guarded_device device(MiB);
    engine.copy(device.data(), sent.data(), MiB, stream);
    stream.synchronize();
    EXPECT_TRUE(device.holds(sent));
  }
  EXPECT_EQ(engine.stats().staged_bytes, 3 * MiB);
  EXPECT_EQ(engine.stats().pinned_bytes, first_lane_bytes());
}

/// By lanes: with two, the other stream gets one; with one, it falls back to the driver.
TEST(Stalled, StreamStallsOnlyItself) {
  for (const std::size_t lanes : {2_uz, 1_uz}) {
    hr::engine engine({.pinned_budget_bytes = lanes * 2 * MiB});
    const hr::stream stalled;
    const hr::stream other;
    const bytes sent = random_bytes(5 * MiB);
    guarded_device late(sent.size());
    guarded_device device(sent.size());
    guarded_host received(sent.size());

    stall held(stalled);
    const hr::transfer up = engine.copy_async(late.data(), sent.data(), sent.size(), stalled);
    engine.copy(device.data(), sent.data(), sent.size(), other);
    engine.copy_async(received.data(), device.data(), sent.size(), other).wait();
    EXPECT_TRUE(received.holds(sent));
    EXPECT_FALSE(up.ready());
    EXPECT_EQ(engine.stats().fallback_bytes, lanes == 1 ? 2 * sent.size() : 0);
    held.release();
    up.wait();
    EXPECT_TRUE(late.holds(sent));
  }
}

/// The driver's own pageable copies hold each other up when one of them waits for its stream.
TEST(Stalled, BlockedCallerHoldsUpNoOtherThread) {
  for (const std::size_t budget : {8 * MiB, 0_uz}) {
    for (const std::size_t size : {4 * KiB, 512 * KiB, 8 * MiB}) {
      hr::engine engine({.pinned_budget_bytes = budget});
      const hr::stream stalled;
      const hr::stream other;
      const bytes sent = random_bytes(size);
      guarded_device late(size);
      guarded_device device(size);
      guarded_host received_late(size);
      guarded_host received(size);

      stall held(stalled);
      std::jthread blocked([&] {
        engine.copy(late.data(), sent.data(), size, stalled);
        engine.copy(received_late.data(), late.data(), size, stalled);
      });
      std::this_thread::sleep_for(20ms);
      engine.copy(device.data(), sent.data(), size, other);
      engine.copy(received.data(), device.data(), size, other);
      held.release();
      blocked.join();
      EXPECT_TRUE(received.holds(sent));
      EXPECT_TRUE(received_late.holds(sent));
    }
  }
}

}  // namespace

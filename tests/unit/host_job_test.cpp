/// A host job on ordinary memory, stepped by hand. The test plays the GPU's part.
#include <algorithm>
#include <memory>

#include "engine/plain_sides.hpp"
#include "ring/host_job.hpp"
#include "support/bytes.hpp"

namespace {

using namespace hr::detail;

class HostJob : public testing::Test {
 protected:
  static constexpr std::size_t slots = 3;

  /// A job of one tile a slot, whose slots begin at `begin`.
  host_job make_job(std::unique_ptr<const host_side> side, direction dir, std::uint64_t begin = 0) {
    const std::uint64_t end = begin + divide_up(side->traits().bytes, slot_bytes);
    return {
        std::move(side), {.dir = dir}, memory, {.begin = begin, .end = end}, [this] { ++ends; }};
  }
  static int steps_until_stuck(host_job& job) {
    int steps = 0;
    while (job.step()) ++steps;
    return steps;
  }
  [[nodiscard]] std::span<std::byte> in_slot(std::uint64_t number) const {
    return {memory.slot(number).on_host, slot_bytes};
  }
  std::span<std::byte> of_user(std::size_t nth) {
    return std::span(user).subspan(nth * slot_bytes, slot_bytes);
  }

  bytes storage = bytes((slots + 1) * slot_bytes);
  ring memory = ring::over(storage.data(), storage.data(), storage.size());
  bytes user = random_bytes(5 * slot_bytes);
  int ends = 0;
};

TEST_F(HostJob, AnUploadStaysWithinALapOfTheGpu) {
  host_job job =
      make_job(std::make_unique<plain_host_side>(direction::upload, user), direction::upload);
  EXPECT_EQ(steps_until_stuck(job), 3);
  EXPECT_TRUE(same(in_slot(0), of_user(0)));
  memory.device.value() = 1;
  EXPECT_EQ(steps_until_stuck(job), 1);
  EXPECT_TRUE(same(in_slot(3), of_user(3)));
  EXPECT_TRUE(same(in_slot(1), of_user(1)));
  EXPECT_EQ(ends, 0);
  memory.device.value() = 2;
  EXPECT_EQ(steps_until_stuck(job), 1);
  EXPECT_TRUE(job.finished());
  EXPECT_EQ(ends, 1);
}

TEST_F(HostJob, ATileOfSeveralSlotsWaitsForAllOfThemAndWrapsAroundTheRing) {
  host_job job(std::make_unique<plain_host_side>(direction::upload, user),
               {.tile_bytes = 2 * slot_bytes}, memory, {.end = 5}, [this] { ++ends; });
  EXPECT_EQ(steps_until_stuck(job), 1);
  EXPECT_EQ(memory.host.value(), 2);
  memory.device.value() = 1;
  EXPECT_EQ(steps_until_stuck(job), 1);
  for (std::size_t n = 1; n < 4; ++n) EXPECT_TRUE(same(in_slot(n), of_user(n))) << n;
  memory.device.value() = 2;
  EXPECT_EQ(steps_until_stuck(job), 1);
  EXPECT_TRUE(same(in_slot(4), of_user(4)));
  EXPECT_EQ(ends, 1);
}

TEST_F(HostJob, AnAsynchronousUploadWaitsAtItsGate) {
  host_job job =
      make_job(std::make_unique<plain_host_side>(direction::upload, user), direction::upload, 1);
  EXPECT_EQ(steps_until_stuck(job), 0);
  memory.device.value() = 1;
  EXPECT_EQ(steps_until_stuck(job), 3);
  EXPECT_EQ(memory.host.value(), 4);
}

TEST_F(HostJob, ADownloadTakesOnlyFilledSlotsAndNoneOnceAbandoned) {
  const bytes before = user;
  host_job job =
      make_job(std::make_unique<plain_host_side>(direction::download, user), direction::download);
  EXPECT_EQ(steps_until_stuck(job), 0);
  std::ranges::fill(in_slot(0), poison);
  memory.device.value() = 1;
  EXPECT_EQ(steps_until_stuck(job), 1);
  EXPECT_TRUE(same(of_user(0), poisoned(slot_bytes)));

  job.abandon();
  steps_until_stuck(job);
  EXPECT_TRUE(job.finished());
  EXPECT_TRUE(same(std::span(user).subspan(slot_bytes), std::span(before).subspan(slot_bytes)));
  EXPECT_TRUE(throws(hr::errc::device_failure, "abandoned", [&] { job.throw_if_incomplete(); }));
}

}  // namespace

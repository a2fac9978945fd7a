#include <numeric>

#include "plan/staging_plan.hpp"
#include "support/bytes.hpp"

namespace {

using namespace hr::detail;

constexpr auto upload = direction::upload;
constexpr auto download = direction::download;

TEST(Lanes, UseTheBudgetAndNeverExceedIt) {
  for (std::size_t budget = 0; budget <= 2 * GiB; budget += (3 * MiB) + 12345) {
    const auto sizes = lane_sizes(budget);
    const std::size_t total = std::accumulate(sizes.begin(), sizes.end(), std::size_t{0});
    EXPECT_LE(total, budget);
    EXPECT_LT(budget - total, smallest_lane_bytes);
  }
  EXPECT_EQ(lane_sizes(128 * MiB).size(), 12);
  EXPECT_EQ(lane_sizes(128 * MiB)[1], 32 * MiB);
}

TEST(Chunks, CoverAnyCopyWithoutWrappingOrCrowdingTheRing) {
  auto random = make_random();
  machine_model machine{.threads = 8,
                        .link_gigabytes_per_second = 64,
                        .stores_to_shared_cache = true,
                        .private_cache_bytes = MiB};
  for (int trial = 0; trial < 2000; ++trial) {
    const std::size_t ring = (std::size_t{8} << (random() % 5)) - 1;
    const std::size_t total = 1 + (random() % (std::size_t{4096} >> (random() % 12)));
    const std::size_t start = random() % ring;
    const staging_plan plan = plan_staging({.dir = trial % 2 == 0 ? upload : download,
                                            .bytes = total * slot_bytes,
                                            .lane_bytes = (ring + 1) * slot_bytes},
                                           machine);
    ASSERT_EQ(slot_bytes % plan.tile_bytes, 0);
    for (std::size_t done = 0; done < total;) {
      const std::size_t index = (start + done) % ring;
      const std::size_t slots = next_chunk(
          plan.ramp, {.done = done, .total = total, .ring_index = index, .ring_slots = ring});
      ASSERT_GE(slots, 1);
      ASSERT_LE(slots, (ring + 1) / 2);
      ASSERT_LE(index + slots, ring);
      done += slots;
      ASSERT_LE(done, total);
    }
  }
}

TEST(Threads, AreAsManyAsTheLinkNeedsAtTheMeasuredThroughput) {
  machine_model machine{.threads = 32, .link_gigabytes_per_second = 64};
  const auto threads_for = [&](std::size_t size, bool untouched = false) {
    return plan_staging({.dir = download, .bytes = size, .untouched = untouched}, machine).threads;
  };
  EXPECT_EQ(threads_for(GiB), 16);
  for (int n = 0; n < 200; ++n) machine.long_download.note(8500, std::chrono::microseconds(1));
  EXPECT_EQ(threads_for(GiB), 8);
  for (int n = 0; n < 200; ++n) machine.download.note(MiB, std::chrono::nanoseconds(0));
  EXPECT_EQ(threads_for(64 * MiB), 10);
  EXPECT_EQ(threads_for(GiB), 8) << "a short copy from the cache was believed";
  machine.link_gigabytes_per_second = 16;
  EXPECT_EQ(threads_for(GiB), 2);
  EXPECT_EQ(threads_for(GiB, true), 32);
  EXPECT_EQ(threads_for(100), 1);
}

TEST(Stores, GoToTheSharedCacheOnlyForLongUploadsWithThreadsToSpare) {
  machine_model machine{
      .threads = 16, .link_gigabytes_per_second = 64, .stores_to_shared_cache = true};
  const auto target = [&](direction dir, std::size_t size) {
    return plan_staging({.dir = dir, .bytes = size}, machine).target;
  };
  EXPECT_EQ(target(upload, GiB), store_to::shared_cache);
  EXPECT_EQ(target(upload, MiB), store_to::memory);
  EXPECT_EQ(target(download, GiB), store_to::memory);
  machine.threads = 8;
  EXPECT_EQ(target(upload, GiB), store_to::memory);
}

TEST(Stores, SkipDemotionOnlyWhereTheRingAndTheCopyOutlastTheCoresCaches) {
  machine_model machine{.threads = 16,
                        .link_gigabytes_per_second = 64,
                        .stores_to_shared_cache = true,
                        .private_cache_bytes = 2 * MiB};
  const auto undemoted = [&](const staging_info& copy) {
    return plan_staging(copy, machine).undemoted.size;
  };
  EXPECT_EQ(undemoted({.bytes = GiB}), GiB - (64 * MiB));
  EXPECT_EQ(undemoted({.bytes = 128 * MiB}), 0);
  EXPECT_EQ(undemoted({.bytes = 128 * MiB, .host_work = 256 * MiB}), 96 * MiB);
  EXPECT_EQ(undemoted({.dir = download, .bytes = GiB}), 0);
  EXPECT_EQ(undemoted({.bytes = GiB, .lane_bytes = 16 * MiB}), 0);

  staging_plan plan;
  for (int n = 0; n < 400; ++n) {
    plan = plan_staging({.bytes = GiB, .lane_bytes = 16 * MiB}, machine);
    plan.throughput->note(10000, std::chrono::microseconds(1));
  }
  EXPECT_EQ(plan.throughput, &machine.long_upload);
  EXPECT_EQ(plan.threads, 8);
  EXPECT_EQ(plan.target_at(15 * MiB), store_to::shared_cache);
  EXPECT_EQ(plan.target_at(GiB - (17 * MiB)), store_to::shared_cache_later);
  EXPECT_EQ(plan.target_at(GiB - (16 * MiB)), store_to::shared_cache);
  machine.private_cache_bytes = 0;
  EXPECT_EQ(undemoted({.bytes = GiB}), 0);
}

TEST(Stores, WithFewThreadsAreTheKindThatWasMeasuredToBeFaster) {
  // Returns the stores of four long uploads, on a host where a thread has these speeds in GB/s.
  const auto targets_with = [](double non_temporal, double ordinary) {
    machine_model machine{.threads = 6,
                          .link_gigabytes_per_second = 64,
                          .stores_to_shared_cache = true,
                          .private_cache_bytes = 2 * MiB};
    std::vector<store_to> targets(4);
    for (store_to& target : targets) {
      const staging_plan plan = plan_staging({.bytes = GiB}, machine);
      target = plan.target_at(GiB / 2);
      const double bytes = 1000 * (target == store_to::memory ? non_temporal : ordinary);
      for (int tile = 0; tile < 400; ++tile) {
        plan.throughput->note(static_cast<std::size_t>(bytes), std::chrono::microseconds(1));
      }
    }
    return targets;
  };
  using enum store_to;
  constexpr store_to later = shared_cache_later;
  EXPECT_EQ(targets_with(5, 7), std::vector({memory, later, later, later}));
  EXPECT_EQ(targets_with(7, 5), std::vector({memory, later, memory, memory}));
  EXPECT_EQ(targets_with(9, 12), std::vector(4, memory));  // These threads keep up with the link.
}

TEST(Stores, BypassTheCachesBehindRandomReads) {
  machine_model machine{.threads = 16,
                        .link_gigabytes_per_second = 64,
                        .stores_to_shared_cache = true,
                        .private_cache_bytes = 2 * MiB};
  staging_info copy{.bytes = GiB, .host_work = GiB + (GiB / 4)};
  EXPECT_EQ(plan_staging(copy, machine).target_at(GiB / 2), store_to::shared_cache_later);
  copy.random_access = true;
  for (const std::size_t offset : {std::size_t{0}, GiB / 2, GiB - 1}) {
    EXPECT_EQ(plan_staging(copy, machine).target_at(offset), store_to::memory);
  }
  machine.link_gigabytes_per_second = 8;
  EXPECT_EQ(plan_staging(copy, machine).threads, 16);
}

}  // namespace

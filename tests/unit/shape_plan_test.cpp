#include <algorithm>
#include <numeric>
#include <set>

#include "plan/array_geometry.hpp"
#include "plan/array_plan.hpp"
#include "plan/batch_routes.hpp"
#include "plan/sorting.hpp"
#include "support/reference.hpp"

namespace {

using namespace hr::detail;

TEST(Sorting, AgreesWithAStableSortWhicheverBitsDiffer) {
  auto random = make_random();
  for (const std::size_t count : {0_uz, 1_uz, 100_uz, 3000_uz}) {
    for (const std::uint64_t mask : {0_uz, 0x30_uz, 0xfff000_uz, 0x7f00'00ff'ffff_uz, ~0_uz}) {
      std::vector<std::uint64_t> keys(count);
      for (std::uint64_t& key : keys) key = (random() & mask) + 0x7008;
      std::vector<std::uint64_t> expected(count);
      std::iota(expected.begin(), expected.end(), 0);
      std::ranges::sort(expected, {}, [&](std::uint64_t n) { return std::pair(keys[n], n); });
      EXPECT_EQ(sorted_order(keys), expected) << count << " keys in " << mask;
    }
  }
}

/// The planner never follows an address, so these are made up.
struct made_up_batch {
  std::vector<hr::piece> pieces;
  std::vector<piece_info> facts;

  void add(piece_kind kind, std::size_t dst, std::size_t src, std::size_t size,
           bool starts = false) {
    pieces.push_back(
        {.dst = reinterpret_cast<void*>(dst), .src = reinterpret_cast<void*>(src), .bytes = size});
    facts.push_back({.kind = kind, .starts_allocation = starts});
  }
  [[nodiscard]] batch_routes routes() const { return route_batch(pieces, facts, true); }
};

constexpr std::size_t gpu = 0x7f00'0000'0000;
constexpr std::size_t host = 0x5500'0000'0000;

TEST(BatchRoutes, EachSideMergesItsOwnNeighboursInWhateverOrderTheyCome) {
  made_up_batch batch;
  for (std::size_t n = 0; n < 1000; ++n) {
    const std::size_t place = n * 37 % 1000;
    batch.add(piece_kind::pageable_upload, gpu + (place * 2000), host + (n * 4096), 2000);
    batch.add(piece_kind::pageable_download, host + GiB + (place * 10), gpu + GiB + (place * 10),
              10);
  }
  const batch_routes routes = batch.routes();
  EXPECT_EQ(routes.uploads.device.size(), 1);
  EXPECT_EQ(routes.uploads.host.size(), 1000);
  EXPECT_FALSE(routes.uploads.wants_kernel);
  EXPECT_EQ(routes.uploads.bytes(), 2'000'000);
  EXPECT_EQ(routes.downloads.device.size(), 1);
  EXPECT_EQ(routes.downloads.host.size(), 1);
  EXPECT_EQ(routes.downloads.host_span.offset, host + GiB);
  EXPECT_EQ(routes.downloads.host_span.size, 10'000);
}

TEST(BatchRoutes, NothingMergesAcrossAllocations) {
  for (const piece_kind kind : {piece_kind::pageable_upload, piece_kind::pinned_upload}) {
    made_up_batch batch;
    for (std::size_t n = 0; n < 4; ++n) {
      batch.add(kind, gpu + (n * 512), host + (n * 512), 512, n % 2 == 0);
    }
    const batch_routes routes = batch.routes();
    EXPECT_EQ(routes.uploads.device.size() + routes.to_gpu.short_pieces.size(), 2);
  }
}

TEST(BatchRoutes, EachClassTakesItsRoute) {
  made_up_batch batch;
  batch.add(piece_kind::pinned_upload, gpu, host, MiB - 1);
  batch.add(piece_kind::empty, gpu, 0, 0);
  batch.add(piece_kind::pinned_upload, gpu + GiB, host + GiB, MiB);
  batch.add(piece_kind::pinned_download, host + (2 * GiB), gpu + (2 * GiB), 5);
  batch.add(piece_kind::within_gpu, gpu + (3 * GiB), gpu + (4 * GiB), 6);
  batch.add(piece_kind::driver_only_to_gpu, gpu + (5 * GiB), gpu + (6 * GiB), 7);
  const batch_routes routes = batch.routes();
  const auto sizes = [](const std::vector<hr::piece>& pieces) {
    std::multiset<std::size_t> found;
    for (const hr::piece& each : pieces) found.insert(each.bytes);
    return found;
  };
  EXPECT_EQ(sizes(routes.to_gpu.short_pieces), std::multiset<std::size_t>({6, MiB - 1}));
  EXPECT_EQ(sizes(routes.to_host.short_pieces), std::multiset<std::size_t>({5}));
  EXPECT_EQ(sizes(routes.to_gpu.by_driver), std::multiset<std::size_t>({7, MiB}));
}

TEST(BatchRoutes, OneSharedByteIsFoundAmongAnyNumberOfPieces) {
  auto random = make_random();
  for (int trial = 0; trial < 200; ++trial) {
    const std::size_t grain = std::size_t{1} << (random() % 9);
    const std::size_t size = grain * (1 + (random() % 70));
    const std::size_t pitch = size * (1 + (random() % 3));
    std::vector<std::size_t> places(2 + (random() % 600));
    std::iota(places.begin(), places.end(), 0);
    std::ranges::shuffle(places, random);
    made_up_batch batch;
    for (const std::size_t n : places) {
      batch.add(piece_kind::pageable_upload, gpu + (n * pitch), host, size);
    }
    ASSERT_EQ(batch.routes().uploads.bytes(), size * places.size());

    const std::size_t victim = random() % places.size();
    const std::size_t within = trial % 2 == 0 ? size - grain : random() % size / grain * grain;
    batch.add(piece_kind::pageable_upload, gpu + (places[victim] * pitch) + within, host, grain);
    ASSERT_TRUE(throws(hr::errc::invalid_argument,
                       "pieces " + std::to_string(victim) + " and " +
                           std::to_string(places.size()) + " both write",
                       [&] { std::ignore = batch.routes(); }));
  }
}

array_copy upload_of(dtype from, dtype to, std::size_t count = 1000) {
  const auto dense = [count](std::size_t at, dtype type) {
    return checked_array{.data = at,
                         .type = type,
                         .shape = {count},
                         .strides = {static_cast<std::int64_t>(size_of(type))}};
  };
  return {.host = dense(host, from), .device = dense(gpu, to)};
}

TEST(ArrayPlan, TheNarrowerTypeCrossesTheLinkEitherWay) {
  for (const dtype on_host : real_types) {
    for (const dtype on_gpu : real_types) {
      array_copy copy = upload_of(on_host, on_gpu);
      const std::size_t narrower = std::min(size_of(on_host), size_of(on_gpu));
      EXPECT_EQ(size_of(plan_array(copy, true).on_host.to), narrower);
      EXPECT_EQ(plan_array(copy, true).by_kernel, size_of(on_gpu) > narrower);
      EXPECT_FALSE(plan_array(copy, false).by_kernel);
      copy.dir = direction::download;
      EXPECT_EQ(size_of(plan_array(copy, true).on_host.from), narrower);
    }
  }
}

TEST(ArrayPlan, TheGpuPermutesAndTheHostMovesWholeRows) {
  const hr::dims shape{3, 480, 640};
  array_copy frame{.host = {.data = host, .shape = shape, .strides = {1, 1920, 3}},
                   .device = {.data = gpu, .shape = shape, .strides = {480L * 640, 640, 1}}};
  const array_plan by_plane = plan_array(frame, true);
  EXPECT_TRUE(by_plane.by_kernel);
  EXPECT_EQ(by_plane.host.item_bytes, 3 * 480 * 640);

  frame.host.strides = {1L << 20U, -1024, 1};  // Padded, and upside down.
  const array_plan by_row = plan_array(frame, true);
  EXPECT_FALSE(by_row.by_kernel);
  EXPECT_EQ(by_row.host.item_bytes, 640);
  EXPECT_EQ(by_row.device.merged().rank, 0);
}

TEST(ArrayPlan, SelfOverlapIsFoundExactly) {
  auto random = make_random();
  int disjoint = 0;
  for (int trial = 0; trial < 2000; ++trial) {
    std::vector<std::int64_t> shape(1 + (random() % 3));
    std::vector<std::int64_t> strides(shape.size());
    checked_array side{.type = trial % 2 == 0 ? dtype::u8 : dtype::u16};
    for (std::size_t n = 0; n < shape.size(); ++n) {
      shape[n] = 1 + static_cast<std::int64_t>(random() % 4);
      side.strides[n] = strides[n] = static_cast<std::int64_t>(random() % 41) - 20;
    }
    side.shape = shape;
    std::set<std::int64_t> taken;
    bool overlaps = false;
    for_each_element(shape, strides, strides, [&](std::int64_t at, std::int64_t) {
      overlaps = !taken.insert(at).second || overlaps;
      if (side.type == dtype::u16) overlaps = !taken.insert(at + 1).second || overlaps;
    });
    ASSERT_EQ(overlaps_itself(side), overlaps);
    disjoint += overlaps ? 0 : 1;
  }
  EXPECT_GT(disjoint, 500);
  EXPECT_FALSE(overlaps_itself({.shape = {1 << 30, 2}, .strides = {2, 3}}));
  EXPECT_TRUE(overlaps_itself({.shape = {1 << 30, 3}, .strides = {2, 3}}));
}

TEST(ArrayPlan, CoveringRangesLeaveOutTheGapsBetweenRows) {
  const auto ranges = covering_ranges(
      {.shape = {3, 20'000}, .strides = {-100'000, 1}, .span = {.offset = 64, .size = 220'000}});
  ASSERT_EQ(ranges.size(), 3);
  for (std::size_t n = 0; n < ranges.size(); ++n) {
    EXPECT_EQ(ranges[n].offset, 64 + (n * 100'000));
    EXPECT_EQ(ranges[n].size, 20'000);
  }
}

}  // namespace

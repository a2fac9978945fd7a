#include <algorithm>
#include <cstring>
#include <future>
#include <numeric>

#include "support/routes.hpp"
#include "support/shapes.hpp"

namespace {

/// Pageable, pinned and GPU memory. The lower half of each is read, and the upper half written.
class memories {
 public:
  enum kind : std::size_t { pageable, pinned, device };
  /// Each pair is a destination and a source.
  static constexpr std::array<std::array<kind, 2>, 5> ways{{{device, pageable},
                                                            {pageable, device},
                                                            {device, pinned},
                                                            {pinned, device},
                                                            {device, device}}};

  explicit memories(std::size_t half)
      : half_(half), pageable_(2 * half), pinned_(2 * half), device_(2 * half) {
    for (bytes& image : expected_) {
      image = random_bytes(half);
      image.resize(2 * half, poison);
    }
    std::ranges::copy(expected_[pageable], base(pageable));
    std::ranges::copy(expected_[pinned], base(pinned));
    write_device(base(device), expected_[device]);
  }

  /// Also notes what the piece is to leave there.
  hr::piece piece(kind to, std::size_t dst, kind from, std::size_t src, std::size_t size) {
    std::memcpy(expected_[to].data() + half_ + dst, expected_[from].data() + src, size);
    return {.dst = base(to) + half_ + dst, .src = base(from) + src, .bytes = size};
  }

  /// Pieces of every kind, some of them neighbours, in random order.
  std::vector<hr::piece> random_pieces(std::size_t count, std::size_t longest) {
    auto random = make_random();
    const std::size_t grain = std::array{1_uz, 4_uz, 16_uz}[random() % 3];
    std::vector<hr::piece> pieces;
    std::array<std::size_t, 3> used{};
    std::size_t way = 0;
    std::size_t src = 0;
    while (pieces.size() < count) {
      const std::size_t size = (random() % (longest >> (random() % 8))) / grain * grain;
      if (random() % 3 != 0) way = random() % ways.size();
      const auto [to, from] = ways[way];
      if (random() % 2 == 0) used[to] += random() % 40 / grain * grain;
      if (random() % 2 == 0 || src + size > half_) src = random() % (half_ - size) / grain * grain;
      if (used[to] + size > half_) break;
      pieces.push_back(piece(to, used[to], from, src, size));
      used[to] += size;
      src += size;
    }
    std::ranges::shuffle(pieces, random);
    return pieces;
  }

  testing::AssertionResult host_is_right() {
    if (auto result = same(pageable_, expected_[pageable]); !result) return result << ", pageable";
    return same({base(pinned), 2 * half_}, expected_[pinned]) << ", pinned";
  }
  testing::AssertionResult device_is_right() {
    return same(read_device(base(device), 2 * half_), expected_[device]) << ", on the GPU";
  }
  void scribble_on_host_sources() {
    std::memset(base(pageable), 0, half_);
    std::memset(base(pinned), 0, half_);
  }

 private:
  std::byte* base(kind which) {
    if (which == pageable) return pageable_.data();
    return static_cast<std::byte*>(which == pinned ? pinned_.data() : device_.data());
  }

  std::size_t half_;
  bytes pageable_;
  hr::pinned_buffer pinned_;
  hr::device_buffer device_;
  std::array<bytes, 3> expected_;
};

using Batch = by_route;
FOR_ALL_ROUTES(Batch);

/// Pieces of one size can share 2D copies. Some steps differ, and some sources repeat or descend.
TEST_P(Batch, PiecesOfOneSizeAgreeWithALoop) {
  auto random = make_random();
  for (const auto& [to, from] : memories::ways) {
    for (const std::size_t size : {1_uz, 1001_uz, 32 * KiB}) {
      constexpr std::size_t count = 60;
      memories memory(4 * count * size);
      std::vector<hr::piece> pieces;
      for (std::size_t n = 0; n < count; ++n) {
        const std::size_t dst = (4 * n * size) + (random() % 5 == 0 ? random() % (3 * size) : 0);
        const std::size_t src = random() % 5 == 0 ? random() % count : n;
        pieces.push_back(memory.piece(to, dst, from, 3 * src * size, size));
      }
      std::ranges::shuffle(pieces, random);
      queue_slow_work(stream, 1ms);
      GetParam().copy(engine, std::span(std::as_const(pieces)), stream,
                      hr::batch_options{.kernels = GetParam().kernels});
      stream.synchronize();
      ASSERT_TRUE(memory.host_is_right()) << size << " bytes";
      ASSERT_TRUE(memory.device_is_right()) << size << " bytes";
    }
  }
}

TEST_P(Batch, AnyMixOfPiecesAgreesWithALoop) {
  constexpr std::array<std::pair<std::size_t, std::size_t>, 8> sizes{{{1, 300},
                                                                      {3, 300},
                                                                      {12, 5000},
                                                                      {70, 5000},
                                                                      {400, 128},
                                                                      {4000, 256},
                                                                      {600, 64 * KiB},
                                                                      {24, 3 * MiB}}};
  for (const auto& [count, longest] : sizes) {
    memories memory(std::min(count * longest, 4 * MiB));
    const auto pieces = memory.random_pieces(count, longest);
    queue_slow_work(stream, 1ms);
    GetParam().copy(engine, std::span(pieces), stream,
                    hr::batch_options{.kernels = GetParam().kernels});
    ASSERT_TRUE(memory.host_is_right()) << count << " pieces";
    memory.scribble_on_host_sources();
    stream.synchronize();
    ASSERT_TRUE(memory.device_is_right()) << count << " pieces";
  }
  EXPECT_EQ(engine.stats().kernel_bytes != 0, GetParam().kernels);
}

TEST(LongBatch, MorePiecesThanTheStreamsQueueHolds) {
  const std::size_t count = hr::is_emulated() ? 600 : 25'000;
  constexpr std::size_t calls = 12;
  const hr::stream stream;
  memories memory(calls * count * 8);
  std::vector<hr::transfer> pending;
  queue_slow_work(stream, hr::is_emulated() ? 1ms : 300ms);
  for (std::size_t call = 0; call < calls; ++call) {
    const auto host = call % 2 == 0 ? memories::pinned : memories::pageable;
    std::vector<hr::piece> pieces;
    for (std::size_t at = call * count * 8; pieces.size() < 2 * count; at += 8) {
      pieces.push_back(memory.piece(memories::device, at, host, at, 7));
      pieces.push_back(memory.piece(host, at, memories::device, at, 7));
    }
    pending.push_back(hr::copy_async(pieces, stream, {.kernels = call % 3 == 0}));
  }
  for (const hr::transfer& each : pending) each.wait();
  EXPECT_TRUE(memory.host_is_right());
  EXPECT_TRUE(memory.device_is_right());
}

TEST_P(Batch, ScatteredPiecesLapTheRing) {
  constexpr std::size_t size = 9001;
  constexpr std::size_t count = 2 * small_ring / size;
  memories memory(count * (size + 3));
  std::vector<hr::piece> pieces;
  for (std::size_t n = 0; n < count; ++n) {
    const std::size_t from = (count - 1 - n) * size;
    pieces.push_back(
        memory.piece(memories::device, n * (size + 3), memories::pageable, from, size));
    pieces.push_back(
        memory.piece(memories::pageable, n * (size + 1), memories::device, n * (size + 2), size));
  }
  queue_slow_work(stream);
  GetParam().copy(engine, hr::batch_plan(pieces), stream,
                  hr::batch_options{.kernels = GetParam().kernels});
  EXPECT_TRUE(memory.host_is_right());
  stream.synchronize();
  EXPECT_TRUE(memory.device_is_right());
}

TEST(Batches, EmptyOnesAndEmptyPiecesSucceed) {
  hr::engine engine(small_rings());
  const std::vector<hr::piece> empty_pieces(3);
  hr::copy(std::span<const hr::piece>{});
  engine.copy(empty_pieces);
  engine.copy(hr::batch_plan());
  EXPECT_TRUE(hr::copy_async(hr::batch_plan(empty_pieces)).ready());
  EXPECT_EQ(engine.stats().copies, 0);

  const bytes sent = random_bytes(100);
  guarded_device device(sent.size());
  const std::vector<hr::piece> pieces{
      {}, {.dst = device.data(), .src = sent.data(), .bytes = 100}, {.dst = device.data() + 5}};
  hr::copy_async(pieces).wait();
  EXPECT_TRUE(device.holds(sent));
}

TEST(Batches, AsyncOnesWaitForTheStreamOnBothSidesAndOutliveTheirList) {
  constexpr std::size_t size = 1000;
  constexpr std::size_t count = 200;
  hr::engine engine(small_rings());
  const hr::stream stream;
  const bytes sent = random_bytes(2 * count * size);
  bytes source(sent.size());
  guarded_device device(sent.size());
  guarded_host received(sent.size());
  stall held(stream);
  stream.enqueue([&] { std::ranges::copy(sent, source.begin()); });
  const hr::transfer up =
      engine.copy_async(every_second(device.data(), source.data(), count, size), stream);
  const hr::transfer down = engine.copy_async(
      hr::batch_plan(every_second(received.data(), device.data(), count, size)), stream);
  EXPECT_FALSE(up.ready());
  held.release();
  down.wait();
  EXPECT_TRUE(received.holds(with_gaps(sent, size)));
}

TEST(Batches, APinnedSourceAmongPageableOnesIsStillReadInStreamOrder) {
  constexpr std::size_t size = 4 * KiB;
  constexpr std::size_t count = 40;
  hr::engine engine(small_rings());
  const hr::stream stream;
  const bytes sent = random_bytes(2 * count * size);
  bytes source = sent;
  const std::span last = std::span(source).last(2 * size);
  const hr::scoped_pin pin(last.data(), last.size());
  guarded_device device(sent.size());
  std::ranges::fill(last, poison);
  queue_slow_work(stream, 20ms);
  stream.enqueue([&] { std::ranges::copy(byte_view(sent).last(last.size()), last.begin()); });
  engine.copy(every_second(device.data(), source.data(), count, size), stream);
  stream.synchronize();
  EXPECT_TRUE(device.holds(with_gaps(sent, size)));
}

TEST(Batches, AnUploadSeesAnEarlierAsyncDownloadIntoItsSource) {
  constexpr std::size_t size = 500;
  constexpr std::size_t count = 100;
  hr::engine engine(small_rings());
  const hr::stream stream;
  const bytes sent = random_bytes(2 * count * size);
  guarded_device first(sent);
  guarded_device second(sent.size());
  bytes between(sent.size());
  queue_slow_work(stream, 20ms);
  const hr::transfer down =
      engine.copy_async(every_second(between.data(), first.data(), count, size), stream);
  engine.copy(every_second(second.data(), between.data(), count, size), stream);
  stream.synchronize();
  EXPECT_TRUE(second.holds(with_gaps(sent, size)));
}

TEST(Batches, APendingDownloadHoldsUpNoUploadFromBetweenItsPieces) {
  constexpr std::size_t size = 500;
  hr::engine engine(small_rings());
  const hr::stream stream;
  const hr::stream other;
  bytes host = random_bytes(40 * size);
  const bytes expected = with_gaps({host.begin() + size, host.end() - size}, size);
  guarded_device source(host.size());
  guarded_device sink(expected.size());
  stall held(stream);
  stall other_held(other);
  const hr::transfer down =
      engine.copy_async(every_second(host.data(), source.data(), 20, size), stream);
  engine.copy(sink.data(), &host[size], size, other);
  engine.copy(every_second(sink.data(), &host[size], 19, size), other);
  other_held.release();
  held.release();
  other.synchronize();
  EXPECT_TRUE(sink.holds(expected));
}

TEST(Batches, NeighboursInSeparateAllocationsArrive) {
  constexpr std::size_t size = 512;  // The driver puts these back to back.
  const bytes sent = random_bytes(64 * size);
  std::vector<hr::device_buffer> buffers(64);
  for (hr::device_buffer& buffer : buffers) buffer = hr::device_buffer(size);
  hr::pinned_buffer pinned(sent.size());
  std::memcpy(pinned.data(), sent.data(), sent.size());
  for (const void* source : {static_cast<const void*>(sent.data()), std::as_const(pinned).data()}) {
    std::vector<hr::piece> pieces;
    for (hr::device_buffer& buffer : buffers) {
      write_device(buffer.data(), poisoned(size));
      pieces.push_back({.dst = buffer.data(),
                        .src = static_cast<const std::byte*>(source) + (pieces.size() * size),
                        .bytes = size});
    }
    hr::copy_async(pieces, {}, {.kernels = false}).wait();  // On the legacy stream.
    for (std::size_t n = 0; n < buffers.size(); ++n) {
      ASSERT_TRUE(
          same(read_device(buffers[n].data(), size), byte_view(sent).subspan(n * size, size)));
    }
  }
}

TEST(Batches, APlanMovesWhatIsThereNowAndServesSeveralThreads) {
  constexpr std::size_t size = 3000;
  constexpr std::size_t count = 50;
  hr::engine engine(small_rings());
  bytes source(2 * count * size);
  guarded_device device(source.size());
  const hr::batch_plan plan(every_second(device.data(), source.data(), count, size));
  const hr::stream stream;
  for (int turn = 0; turn < 3; ++turn) {
    std::ranges::copy(random_bytes(source.size()), source.begin());
    auto other = std::async(std::launch::async, [&] { engine.copy(plan, stream); });
    hr::copy(plan, stream);
    other.get();
    stream.synchronize();
    ASSERT_TRUE(device.holds(with_gaps(source, size)));
  }
}

TEST(Batches, BadPiecesAreNamedBeforeAnyByteMoves) {
  const bytes sent = random_bytes(4096);
  bytes other(sent.size());
  guarded_device device(sent.size());
  const auto refused = [&](std::string_view words, const hr::piece& bad) {
    auto pieces = every_second(device.data(), sent.data(), 20, 32);
    pieces[17] = bad;
    EXPECT_TRUE(throws(hr::errc::invalid_argument, words, [&] { hr::copy(pieces); }));
    return throws(hr::errc::invalid_argument, words, [&] { const hr::batch_plan plan(pieces); });
  };
  EXPECT_TRUE(refused("pieces 3 and 17 both write",
                      {.dst = device.data() + 223, .src = sent.data(), .bytes = 1}));
  EXPECT_TRUE(refused("which piece 17 reads",
                      {.dst = other.data(), .src = device.data() + 31, .bytes = 2}));
  EXPECT_TRUE(refused("separate buffer",
                      {.dst = device.data() + 3000, .src = device.data() + 3001, .bytes = 2}));
  EXPECT_TRUE(refused("piece 17: src is null", {.dst = device.data() + 3000, .bytes = 1}));
  EXPECT_TRUE(
      refused("piece 17: neither dst", {.dst = other.data(), .src = sent.data(), .bytes = 1}));
  EXPECT_TRUE(refused("past its GPU allocation",
                      {.dst = device.data() + 4000, .src = sent.data(), .bytes = 1000}));
  EXPECT_TRUE(
      refused("negative size", {.dst = device.data(), .src = sent.data(), .bytes = SIZE_MAX}));
  hr::stream_ref().synchronize();
  EXPECT_TRUE(device.holds(poisoned(sent.size())));
}

TEST(FreshPages, ABatchFillsThemAndNothingAroundThem) {
  const bytes sent = random_bytes(14 * MiB);
  guarded_device device(sent);
  hr::engine engine(small_rings());
  const hr::stream stream;
  for (const route& way : std::span(all_routes).first(2)) {
    const auto pages = mapped_memory(2 * sent.size());
    bytes expected(2 * sent.size());
    std::vector<hr::piece> pieces;
    std::size_t from = 0;
    std::size_t to = expected.size();
    for (const std::size_t size : {(5 * MiB) + 3, 100_uz, 40 * KiB, 7_uz, (8 * MiB) + 1, 4 * KiB}) {
      to -= size + (MiB / 3);
      pieces.push_back({.dst = pages.get() + to, .src = device.data() + from, .bytes = size});
      std::memcpy(&expected[to], &sent[from], size);
      from += size;
    }
    queue_slow_work(stream);
    way.copy(engine, pieces, stream);
    EXPECT_TRUE(same({pages.get(), expected.size()}, expected)) << way;
  }
}

TEST(Huge, AMillionPiecesNeedNoMorePinnedMemory) {
  constexpr std::size_t size = 5;
  // Emulating a warp for each piece is slow, and under a sanitizer far too slow.
  const std::size_t count = sanitized ? 20'000 : 1'000'000;
  hr::engine engine(small_rings());
  const hr::stream stream;
  const bytes sent = random_bytes(2 * count * size);
  guarded_device device(sent.size());
  guarded_host received(sent.size());
  const std::size_t pinned_before = engine.stats().pinned_bytes;
  auto pieces = every_second(device.data(), sent.data(), count, size);
  std::ranges::shuffle(pieces, make_random());
  engine.copy(pieces, stream);
  engine.copy_async(every_second(received.data(), device.data(), count, size), stream).wait();
  EXPECT_TRUE(received.holds(with_gaps(sent, size)));
  EXPECT_TRUE(device.holds(with_gaps(sent, size)));
  EXPECT_EQ(engine.stats().pinned_bytes, pinned_before);
}

}  // namespace

#include <limits>

#include "support/gpu.hpp"

namespace {

using hr::errc;

class BadInput : public testing::Test {
 protected:
  /// Both forms must refuse the copy, name themselves, and move nothing.
  void expect_refused(void* dst, const void* src, std::size_t count, std::string_view words) {
    const auto blocking = [&] { hr::copy(dst, src, count); };
    const auto async = [&] { hr::copy_async(dst, src, count).wait(); };
    EXPECT_TRUE(throws(errc::invalid_argument, words, blocking));
    EXPECT_TRUE(throws(errc::invalid_argument, "copy: ", blocking));
    EXPECT_TRUE(throws(errc::invalid_argument, words, async));
    EXPECT_TRUE(throws(errc::invalid_argument, "copy_async: ", async));
    EXPECT_TRUE(device.holds(sent));
    EXPECT_TRUE(host.holds(poisoned(2 * size)));
  }

  static constexpr std::size_t size = MiB;
  const bytes sent = random_bytes(size);
  guarded_device device{sent};
  guarded_host host{2 * size};
};

TEST_F(BadInput, NullPointers) {
  expect_refused(nullptr, device.data(), 5, "dst is null, but the size is 5");
  expect_refused(device.data(), nullptr, 5, "src is null");
}

TEST_F(BadInput, NothingIsWrongWithNoBytes) {
  EXPECT_NO_THROW(hr::copy(nullptr, nullptr, 0));
  EXPECT_TRUE(hr::copy_async(nullptr, nullptr, 0).ready());
}

TEST_F(BadInput, OverflowingSizes) {
  constexpr std::size_t most = std::numeric_limits<std::size_t>::max();
  expect_refused(device.data(), host.data(), most, "overflow");
  expect_refused(host.data(), device.data(), (most / 2) + 1, "overflow");
  expect_refused(device.data(), reinterpret_cast<void*>(most - 3), 8, "overflow");
}

TEST_F(BadInput, RangePastItsAllocation) {
  expect_refused(device.data(), host.data(), size + guard_bytes + 1,
                 "end 1 bytes past its GPU allocation");
  expect_refused(host.data(), device.data() + 7, 2 * size, "copy at most 1048825");
}

TEST_F(BadInput, NoGpuMemoryOnEitherSide) {
  expect_refused(host.data(), sent.data(), size, "is GPU memory; was it freed?");
}

TEST_F(BadInput, OverlappingRanges) {
  expect_refused(device.data() + 1, device.data(), 2, "overlap");
}

TEST_F(BadInput, Options) {
  const auto refused = [](const hr::engine_options& options, std::string_view words) {
    return throws(errc::invalid_argument, words, [&] { const hr::engine engine(options); });
  };
  EXPECT_TRUE(refused({.device = 999}, "engine: there is no GPU 999"));
  EXPECT_TRUE(refused({.device = -1}, "there is no GPU -1"));
  EXPECT_TRUE(refused({.threads = 0}, "threads is 0; use 1 to 32"));
  EXPECT_TRUE(refused({.threads = 33}, "threads is 33"));
  EXPECT_TRUE(refused({.pinned_budget_bytes = 128}, "pinned_budget_bytes is 128 bytes"));
  EXPECT_TRUE(refused({.pinned_budget_bytes = 3 * GiB}, "use 2MiB to 2GiB"));
  EXPECT_TRUE(refused({.numa_node = 999}, "numa_node is 999"));
}

TEST_F(BadInput, ImpossibleAllocations) {
  for (const std::size_t count : {std::size_t{1} << 50U, std::numeric_limits<std::size_t>::max()}) {
    EXPECT_TRUE(throws(errc::out_of_memory, "pinned_buffer: cannot pin",
                       [&] { const hr::pinned_buffer buffer(count); }));
  }
  EXPECT_TRUE(throws(errc::out_of_memory, "allocating 1125899906842624 bytes",
                     [] { const hr::device_buffer buffer(std::size_t{1} << 50U); }));
}

TEST_F(BadInput, Pins) {
  const auto refused = [](const void* data, std::size_t count, std::string_view words) {
    return throws(errc::invalid_argument, words, [&] { const hr::scoped_pin pin(data, count); });
  };
  const hr::scoped_pin middle(host.data() + size, 8 * KiB);
  EXPECT_TRUE(refused(nullptr, 1, "data is null"));
  EXPECT_TRUE(refused(device.data(), 1, "GPU memory already"));
  EXPECT_TRUE(refused(host.data() + size, 1, "pinned or GPU memory already"));
  EXPECT_TRUE(refused(host.data(), 2 * size, "is pinned already"));
}

TEST_F(BadInput, MovedFromObjects) {
  hr::engine engine({.pinned_budget_bytes = 0});
  hr::stream stream;
  const hr::engine other_engine = std::move(engine);
  const hr::stream other_stream = std::move(stream);
  // NOLINTBEGIN(bugprone-use-after-move, clang-analyzer-cplusplus.Move)
  EXPECT_TRUE(throws(errc::invalid_state, "moved from",
                     [&] { engine.copy(host.data(), device.data(), 1); }));
  EXPECT_TRUE(throws(errc::invalid_state, "moved from", [&] { stream.synchronize(); }));
  // NOLINTEND(bugprone-use-after-move, clang-analyzer-cplusplus.Move)
}

TEST_F(BadInput, CallsFromAHostFunction) {
  const hr::stream stream;
  stream.enqueue([&] { hr::copy(host.data(), device.data(), 1, stream); });
  EXPECT_TRUE(
      throws(errc::invalid_state, "called from a host function", [&] { stream.synchronize(); }));
  EXPECT_TRUE(throws(errc::invalid_argument, "empty", [&] { stream.enqueue({}); }));
}

}  // namespace

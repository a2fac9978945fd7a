#include <algorithm>
#include <array>
#include <atomic>
#include <mutex>
#include <thread>

#include "support/flow.hpp"

namespace {

using hr::errc;
using hr::item_key;

/// A launch changes every byte, reversibly, so the step can tell that there was exactly one.
template <std::size_t Padding>
struct traveller {
  std::uint32_t number;
  std::uint16_t key;
  std::uint16_t rounds_left;
  std::array<std::uint8_t, Padding> load;
};

template <class Item>
void invert_items(hr::stream_ref stream, item_key /*key*/, std::span<Item> items) {
  queue_invert(items.data(), items.size_bytes(), stream);
}

template <class Item>
void restore(Item& item) {
  for (std::byte& each : std::as_writable_bytes(std::span(&item, 1))) each = ~each;
}

template <class Item>
void push_at_random(hr::batcher<Item>& batcher, item_key keys, std::uint32_t thread,
                    std::uint32_t each, std::mt19937_64 random) {
  for (std::uint32_t next = thread * each; next < (thread + 1) * each;) {
    std::vector<Item> some(
        std::min<std::size_t>(1 + (random() % (1 + (each / 8))), ((thread + 1) * each) - next));
    const auto key = static_cast<std::uint16_t>(random() % keys);
    for (Item& one : some) {
      one = {.number = next++,
             .key = key,
             .rounds_left = static_cast<std::uint16_t>(random() % 4),
             .load = {}};
      one.load.back() = static_cast<std::uint8_t>(one.number);
    }
    if (!batcher.try_push(key, some.front())) batcher.push(key, some.front());
    batcher.push(key, std::span(some).subspan(1));
    if (random() % 4 == 0) {
      std::this_thread::sleep_for(std::chrono::microseconds(random() % 500));
    }
  }
}

template <std::size_t Padding>
void send_travellers(std::uint32_t each, const hr::batcher_options& options) {
  using item = traveller<Padding>;
  constexpr std::uint32_t threads = 4;
  std::vector<std::atomic<int>> finishes(std::size_t{threads} * each);
  std::atomic<std::size_t> wrong{0};
  hr::batcher<item> batcher(
      [&](hr::stream_ref s, item_key key, std::span<item> items) {
        if (items.empty() || items.size() > options.batch_items.value_or(SIZE_MAX)) ++wrong;
        if (key == 1) queue_slow_work(s, 100us);
        invert_items(s, key, items);
      },
      [&](item_key key, item& one) -> item_key {
        restore(one);
        if (one.key != key || one.load.back() != static_cast<std::uint8_t>(one.number)) ++wrong;
        if (one.rounds_left-- != 0) {
          return one.key = static_cast<std::uint16_t>((one.number + key) % options.keys);
        }
        ++finishes.at(one.number);
        return hr::finished;
      },
      options);
  {
    std::vector<std::jthread> pushers(threads);
    for (std::uint32_t thread = 0; thread < threads; ++thread) {
      pushers[thread] = std::jthread(push_at_random<item>, std::ref(batcher), options.keys, thread,
                                     each, make_random());
    }
  }
  batcher.wait();
  EXPECT_EQ(wrong, 0);
  EXPECT_EQ(std::count(finishes.begin(), finishes.end(), 1), finishes.size());
}

TEST(Batcher, EachItemFinishesOnceWhateverTheShapeOfTheBatches) {
  const std::uint32_t scale = hr::is_emulated() ? 1 : 20;
  send_travellers<4>(30 * scale, {.keys = 3, .batch_items = 1});
  send_travellers<4>(200 * scale,
                     {.keys = 5, .batch_items = 7, .deadline = 0us, .host_threads = 3});
  send_travellers<56>(3000 * scale, {.keys = 8, .batch_items = 300, .deadline = 1h});
  send_travellers<56>(60 * scale, {.keys = hr::most_keys, .batch_items = 4, .host_threads = 1});
  send_travellers<70'000>(3 * scale, {.keys = 2, .batch_items = 3});
  send_travellers<12>(5000 * scale * scale, {.keys = 2});
}

struct counted {
  std::mutex mutex;
  std::vector<std::size_t> batches;
  std::atomic<int> steps{0};

  hr::batcher<int> make(const hr::batcher_options& options) {
    return {[this](hr::stream_ref, item_key, std::span<int> items) {
              const std::scoped_lock lock(mutex);
              batches.push_back(items.size());
            },
            [this](item_key, int) {
              ++steps;
              return hr::finished;
            },
            options};
  }
};

TEST(Batcher, ABatchGoesWhenItIsFullOrSomeoneWaits) {
  counted seen;
  {
    auto batcher = seen.make({.keys = 2, .batch_items = 10, .deadline = 1h});
    batcher.push(1, std::vector<int>(23));
    EXPECT_TRUE(eventually([&] { return seen.steps == 20; }));
    std::this_thread::sleep_for(10ms);
    EXPECT_EQ(seen.steps, 20);
    batcher.wait();
    batcher.push(0, 7);
  }
  EXPECT_EQ(seen.batches, (std::vector<std::size_t>{10, 10, 3, 1}));
}

TEST(Batcher, ABatchGoesAtItsDeadline) {
  counted seen;
  auto batcher = seen.make({.batch_items = 10, .deadline = 20ms});
  const auto start = std::chrono::steady_clock::now();
  batcher.push(0, std::vector<int>(3));
  EXPECT_TRUE(eventually([&] { return seen.steps == 3; }));
  EXPECT_GE(std::chrono::steady_clock::now() - start, 20ms);
}

TEST(Batcher, IsBoundedAndItsCallbacksCannotHangIt) {
  gate start;
  const auto pass = start.passer();
  std::atomic<int> finished{0};
  hr::batcher<int> batcher(
      [&pass](hr::stream_ref, item_key, auto) { pass(); },
      [&](item_key, int item) {
        if (item == -1) {
          EXPECT_TRUE(throws(errc::invalid_state, "try_push", [&] { batcher.push(0, 0); }));
          EXPECT_TRUE(throws(errc::invalid_state, "cannot wait", [&] { batcher.wait(); }));
          EXPECT_TRUE(batcher.try_push(0, 0));
        }
        ++finished;
        return hr::finished;
      },
      {.batch_items = 2});
  int accepted = 0;
  while (batcher.try_push(0, accepted)) ++accepted;
  EXPECT_EQ(accepted, 2 * 17);
  start.open();
  batcher.wait();
  batcher.push(0, -1);
  batcher.wait();
  EXPECT_EQ(finished, accepted + 2);
}

TEST(Batcher, AFailureEndsOnlyItsOwnItemsAndIsHeardOnce) {
  std::array<std::atomic<int>, 30> finishes{};
  std::array<std::atomic<int>, 30> failures{};
  hr::batcher<unsigned> batcher(
      [](hr::stream_ref s, item_key key, std::span<unsigned> items) {
        if (key == 0) return;
        invert_items(s, key, items);
        throw std::domain_error("no launch");
      },
      [&](item_key, unsigned item) -> item_key {
        if (item == 4 || item == 5) throw std::domain_error("no step");
        if (item == 9) return 2;  // No such key.
        if (item >= 20) return 1;
        ++finishes.at(item);
        return hr::finished;
      },
      {.keys = 2, .host_threads = 1},
      [&](item_key, const unsigned& item, const std::exception_ptr&) { ++failures.at(item); });
  for (unsigned item = 0; item < 30; ++item) {
    if (item != 9) batcher.push(0, item);
  }
  EXPECT_THROW(batcher.wait(), std::domain_error);
  batcher.push(0, 9);
  EXPECT_TRUE(
      throws(errc::invalid_argument, "batcher: the step returned key 2", [&] { batcher.wait(); }));
  batcher.wait();
  for (unsigned item = 0; item < 30; ++item) {
    const bool fails = item == 4 || item == 5 || item == 9 || item >= 20;
    EXPECT_TRUE(failures[item] == (fails ? 1 : 0) && finishes[item] == (fails ? 0 : 1)) << item;
  }
}

TEST(Batcher, RefusesBadKeysAndOptions) {
  counted seen;
  const auto refused = [&](std::string_view words, const hr::batcher_options& options) {
    return throws(errc::invalid_argument, words, [&] { seen.make(options); });
  };
  EXPECT_TRUE(refused("keys is 0", {.keys = 0}));
  EXPECT_TRUE(refused("keys is 4097", {.keys = 4097}));
  EXPECT_TRUE(refused("batch_items is 0", {.batch_items = 0}));
  EXPECT_TRUE(refused("use 1 to ", {.batch_items = SIZE_MAX}));
  EXPECT_TRUE(refused("deadline is -1", {.deadline = -1us}));
  EXPECT_TRUE(refused("host_threads is 33", {.host_threads = 33}));
  auto batcher = seen.make({.keys = 2, .batch_items = 1});
  EXPECT_TRUE(throws(errc::invalid_argument, "push: the key is 2", [&] { batcher.push(2, 0); }));
}

}  // namespace

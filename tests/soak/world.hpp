/// What the threads of a soak share.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <random>
#include <string>

#include "support/gpu.hpp"

/// A thread's own random choices.
class dice {
 public:
  explicit dice(std::mt19937_64 random) : random_(random) {}

  std::size_t below(std::size_t limit) { return random_() % limit; }
  bool one_in(std::size_t count) { return below(count) == 0; }
  /// From 1 to `most`. Half are of any magnitude, and half are near the top.
  std::size_t size_up_to(std::size_t most) {
    return 1 + below(one_in(2) ? most : most >> below(static_cast<unsigned>(std::bit_width(most))));
  }
  std::mt19937_64& random() { return random_; }

 private:
  std::mt19937_64 random_;
};

/// Random elements of one or two bytes, of which the low byte is the value and the other is 0.
struct source_pool {
  source_pool(std::size_t size, std::size_t element);

  bytes plain;
  bytes flipped;  ///< With each value inverted.
};

struct tally {
  std::atomic<std::uint64_t> bytes{0};  ///< That have crossed the link, and were checked.
  std::atomic<std::uint64_t> actions{0};
  std::atomic<std::uint64_t> errors{0};
};

class world {
 public:
  explicit world(std::size_t largest_copy);

  [[nodiscard]] const source_pool& pool(std::size_t element) const {
    return element == 1 ? whole_bytes_ : narrow_words_;
  }

  /// Fails the soak, and stops it.
  void expect(const testing::AssertionResult& result, const std::string& what);
  /// Returns false if `action` threw, which unless `errors_allowed` fails the soak.
  bool attempt(const std::function<void()>& action);

  const std::size_t largest;
  hr::engine narrow_engine{small_rings()};
  tally counts;

  std::atomic<bool> stopping{false};
  std::atomic<bool> errors_allowed{false};
  std::atomic<bool> may_free{true};  ///< A free would make every thread wait for a stalled stream.
  /// `exit` is about to destroy the CUDA runtime, so our own kernels, and the checks, are left out.
  std::atomic<bool> leaving{false};
  bool exits = false;  ///< Whether that will come.

 private:
  source_pool whole_bytes_;
  source_pool narrow_words_;
};

/// Waits for a stream, unless its GPU has stopped.
void drain(hr::stream_ref stream) noexcept;

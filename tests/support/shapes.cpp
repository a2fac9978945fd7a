#include "support/shapes.hpp"

#include <algorithm>

std::vector<hr::piece> every_second(void* dst, const void* src, std::size_t count,
                                    std::size_t size) {
  std::vector<hr::piece> pieces(count);
  for (std::size_t n = 0; n < count; ++n) {
    pieces[n] = {.dst = static_cast<std::byte*>(dst) + (2 * n * size),
                 .src = static_cast<const std::byte*>(src) + (2 * n * size),
                 .bytes = size};
  }
  return pieces;
}

bytes with_gaps(bytes whole, std::size_t size) {
  for (std::size_t at = size; at < whole.size(); at += 2 * size) {
    std::ranges::fill(std::span(whole).subspan(at, size), poison);
  }
  return whole;
}

testing::AssertionResult shaped_trips(hr::engine& engine, void* gpu, hr::stream_ref stream,
                                      bool async) {
  constexpr std::size_t size = 4000;
  constexpr std::size_t count = 12;
  const bytes sent = random_bytes(2 * count * size);
  guarded_host by_batch(sent.size());
  guarded_host by_array(sent.size());
  // Padded rows of a wider type, past the batch's memory.
  const hr::dims shape{2 * count, size};
  const hr::view wide(static_cast<std::uint16_t*>(gpu) + (MiB / 2), shape,
                      hr::byte_strides{(2 * size) + 6, 2});
  std::vector<hr::transfer> started;
  const auto copy = [&](const auto&... arguments) {
    if (async) {
      started.push_back(engine.copy_async(arguments...));
    } else {
      engine.copy(arguments...);
    }
  };
  queue_slow_work(stream, 500us);
  copy(every_second(gpu, sent.data(), count, size), stream);
  copy(wide, hr::view(sent.data(), shape), stream, hr::copy_options{.pack = true});
  copy(every_second(by_batch.data(), gpu, count, size), stream);
  copy(hr::view(by_array.data(), shape), wide, stream);
  if (async) stream.synchronize();  // Before `wait`, which would lend the workers a hand.
  for (const hr::transfer& each : started) each.wait();
  if (auto result = by_batch.holds(with_gaps(sent, size)); !result) {
    return result << ", in the batch";
  }
  return by_array.holds(sent) << ", in the array";
}

// Moves a batch, an image, rows of a table and packed samples, and checks what arrives.
// Without a GPU: HEADRACE_DEVICE=emulated ./02_shapes
#include <headrace/headrace.hpp>

#include <cstdint>
#include <cstdio>
#include <exception>
#include <numeric>
#include <vector>

namespace hr = headrace;

namespace {

/// A thousand separate vectors go up in one call.
bool batch(hr::engine& engine, const hr::stream& stream) {
  const std::vector<std::vector<int>> lists(1000, {1, 2, 3});
  hr::device_buffer gpu(lists.size() * 3 * sizeof(int));
  auto* next = static_cast<int*>(gpu.data());
  std::vector<hr::piece> pieces;
  for (const auto& list : lists) {
    pieces.push_back({.dst = next, .src = list.data(), .bytes = list.size() * sizeof(int)});
    next += list.size();
  }
  engine.copy(pieces, stream);

  std::vector<int> all(3000);
  engine.copy(all.data(), gpu.data(), gpu.size(), stream);
  return std::accumulate(all.begin(), all.end(), 0) == 6000;
}

/// Bytes by pixel become floats by plane, from 0 to 1. Only the bytes cross the link.
bool image(hr::engine& engine, const hr::stream& stream) {
  constexpr std::size_t height = 480;
  constexpr std::size_t width = 640;
  std::vector<std::uint8_t> pixels(height * width * 3);
  for (std::size_t n = 1; n < pixels.size(); n += 3) pixels[n] = 255;  // All green.
  hr::device_buffer gpu(pixels.size() * sizeof(float));

  const hr::view planes(gpu.data(), hr::dtype::f32, {3, height, width});
  const hr::view by_pixel(pixels.data(), planes.shape(), hr::byte_strides{1, 3 * width, 3});
  engine.copy(planes, by_pixel, stream, {.scale = 1.0 / 255});

  std::vector<float> found(pixels.size());
  engine.copy({found.data(), planes.shape()}, planes, stream);
  return found[1] == 0 && found[height * width] == 1 && found.back() == 0;
}

/// Three rows of a float table arrive as bf16, and go back into three other rows.
bool rows(hr::engine& engine, const hr::stream& stream) {
  std::vector<float> values(200);
  std::iota(values.begin(), values.end(), 0.0F);
  const hr::view table(values.data(), {50, 4});
  hr::device_buffer gpu(12 * size_of(hr::dtype::bf16));
  const hr::view picked(gpu.data(), hr::dtype::bf16, {3, 4});

  const std::vector<int> from{49, 7, 7};
  const std::vector<int> to{0, 1, 2};
  engine.gather(picked, table, from, stream);
  engine.scatter(table, picked, to, stream);
  return values[0] == 196 && values[4] == 28 && values[11] == 31;
}

/// Samples of 12 bits cross the link in 12 bits.
bool packed(hr::engine& engine, const hr::stream& stream) {
  std::vector<std::uint16_t> samples(1'000'000);
  for (std::size_t n = 0; n < samples.size(); ++n) samples[n] = n * 37 % 4096;
  hr::device_buffer gpu(samples.size() * sizeof(std::uint16_t));
  const hr::view on_gpu(gpu.data(), hr::dtype::u16, {samples.size()});
  engine.copy(on_gpu, samples, stream, {.pack = true});
  std::printf("Packing saved %zu of %zu bytes.\n", std::size_t{engine.stats().saved_bytes},
              gpu.size());

  std::vector<std::uint16_t> found(samples.size());
  engine.copy(found, on_gpu, stream);
  return found == samples;
}

}  // namespace

int main() try {
  hr::engine engine;  // The free functions, such as hr::copy, work alike.
  const hr::stream stream;
  const bool right = batch(engine, stream) && image(engine, stream) && rows(engine, stream) &&
                     packed(engine, stream);
  std::puts(right ? "Everything arrived." : "Something arrived wrong.");
  return right ? 0 : 1;
} catch (const std::exception& problem) {
  std::fprintf(stderr, "%s\n", problem.what());
  return 1;
}

#include "cpu/converter.hpp"

#include <algorithm>
#include <array>
#include <cstring>

#include "cpu/line_stores.hpp"

namespace headrace::detail {
namespace {

template <class From, class Map>
void map_elements(std::byte* dst, const std::byte* src, std::size_t elements, const Map& map) {
#ifndef __clang__
#pragma GCC ivdep
#endif
  for (std::size_t n = 0; n < elements; ++n) {
    From value{};
    std::memcpy(&value, src + (n * sizeof value), sizeof value);
    const auto mapped = map(value);
    std::memcpy(dst + (n * sizeof mapped), &mapped, sizeof mapped);
  }
}

template <class Carrier, dtype From>
void widen_loop(std::byte* dst, const std::byte* src, std::size_t elements) {
  map_elements<stored<From>>(dst, src, elements,
                             [](stored<From> value) { return widen<Carrier, From>(value); });
}

template <class Carrier>
void scale_loop(std::byte* values, std::size_t elements, const conversion& change) {
  map_elements<Carrier>(values, values, elements,
                        [change](Carrier value) { return apply_scale(value, change); });
}

template <dtype To, class Carrier>
void round_loop(std::byte* dst, const std::byte* src, std::size_t elements) {
  map_elements<Carrier>(dst, src, elements, [](Carrier value) { return round_to<To>(value); });
}

#ifdef __x86_64__
/// Rounds f32 to f16 with F16C. No other common conversion gains much from its own instruction.
[[gnu::target("avx2,f16c")]] void round_to_f16_directly(std::byte* dst, const std::byte* src,
                                                        std::size_t elements) {
  const __m256 nan = _mm256_set1_ps(round_to<dtype::f32>(NAN));
  std::size_t n = 0;
  for (; n + 8 <= elements; n += 8) {
    __m256 values = _mm256_loadu_ps(reinterpret_cast<const float*>(src + (4 * n)));
    values = _mm256_blendv_ps(values, nan, _mm256_cmp_ps(values, values, _CMP_UNORD_Q));
    _mm_storeu_si128(reinterpret_cast<__m128i*>(dst + (2 * n)),
                     _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
  }
  round_loop<dtype::f16, float>(dst + (2 * n), src + (4 * n), elements - n);
}

/// Reads, rounds and stores one cache line at a time, so that the three steps overlap fully.
template <dtype To, class Carrier, class Line>
void stream_loop(std::byte* dst, const std::byte* src, std::size_t lines) {
  constexpr std::size_t elements = line_bytes / size_of(To);
  constexpr std::size_t read_bytes = elements * sizeof(Carrier);
  for (std::size_t n = 0; n < lines; ++n, dst += line_bytes, src += read_bytes) {
    if ((lines - n - 1) * read_bytes >= prefetch_bytes) {
      for (std::size_t at = 0; at < read_bytes; at += line_bytes) {
        __builtin_prefetch(src + prefetch_bytes + at, 0, 2);
      }
    }
    constexpr std::size_t lines_ahead = 32;
    if (Line::prefetches_destination && n + lines_ahead < lines) {
      __builtin_prefetch(dst + (lines_ahead * line_bytes), 0, 2);
    }
    alignas(line_bytes) std::array<std::byte, line_bytes> line;
    if constexpr (To == dtype::f16 && std::is_same_v<Carrier, float>) {
      round_to_f16_directly(line.data(), src, elements);
    } else {
      round_loop<To, Carrier>(line.data(), src, elements);
    }
    Line::copy(dst, line.data());
  }
}
#endif

template <dtype To, class Carrier>
converter::loop stream_loop_for([[maybe_unused]] store_to target, [[maybe_unused]] isa set) {
#ifdef __x86_64__
  if constexpr (size_of(To) < sizeof(Carrier)) {
    if (set == isa::avx2) return compiled<stream_loop<To, Carrier, avx2_line>>::for_avx2;
    if (set == isa::avx512) {
      return target == store_to::shared_cache
                 ? compiled<stream_loop<To, Carrier, cached_line>>::for_avx512
                 : compiled<stream_loop<To, Carrier, avx512_line>>::for_avx512;
    }
  }
#endif
  return nullptr;
}

template <class Word>
void swap_loop(std::byte* dst, const std::byte* src, std::size_t elements) {
  map_elements<Word>(dst, src, elements, [](Word value) -> Word {
    if constexpr (sizeof value == 2) return __builtin_bswap16(value);
    if constexpr (sizeof value == 4) return __builtin_bswap32(value);
    if constexpr (sizeof value == 8) return __builtin_bswap64(value);
  });
}

}  // namespace

converter::converter(const conversion& change, isa set) : change_(change) {
  const auto choose_loops = [&]<class Carrier>(Carrier /*carrier*/) {
    round_ = with_dtype(change.to,
                        [set]<dtype To>() { return compiled<round_loop<To, Carrier>>::with(set); });
    if (!change.scaled && change.from == carrier_of(change)) {
      with_dtype(change.to, [&]<dtype To>() {
        stream_to_memory_ = stream_loop_for<To, Carrier>(store_to::memory, set);
        stream_to_cache_ = stream_loop_for<To, Carrier>(store_to::shared_cache, set);
      });
    } else if constexpr (std::is_floating_point_v<Carrier>) {
      if (change.scaled) scale_ = compiled<scale_loop<Carrier>>::with(set);
      widen_ = with_dtype(change.from, [set]<dtype From>() {
        return compiled<widen_loop<Carrier, From>>::with(set);
      });
    }
  };
  switch (carrier_of(change)) {
    case dtype::f32:
      choose_loops(float{});
#ifdef __x86_64__
      if (change.to == dtype::f16 && set != isa::baseline) round_ = round_to_f16_directly;
#endif
      break;
    case dtype::f64:
      choose_loops(double{});
      break;
    case dtype::i64:
      choose_loops(std::int64_t{});
      break;
    default:
      choose_loops(std::uint64_t{});
  }
}

void converter::operator()(std::byte* dst, const std::byte* src,
                           std::size_t elements) const noexcept {
  if (widen_ == nullptr) {
    round_(dst, src, elements);
    return;
  }
  constexpr std::size_t step = 512;
  alignas(64) std::array<std::byte, step * sizeof(double)> carried;
  for (std::size_t done = 0; done < elements; done += step) {
    const std::size_t count = std::min(step, elements - done);
    widen_(carried.data(), src + (done * size_of(change_.from)), count);
    if (scale_ != nullptr) scale_(carried.data(), count, change_);
    round_(dst + (done * size_of(change_.to)), carried.data(), count);
  }
}

std::size_t converter::stream(std::byte* dst, const std::byte* src, std::size_t bytes,
                              store_to target) const noexcept {
  const loop chosen = target == store_to::memory ? stream_to_memory_ : stream_to_cache_;
  if (chosen == nullptr) return 0;
  chosen(dst, src, bytes / line_bytes);
  return bytes / line_bytes * line_bytes;
}

void swap_bytes(std::byte* dst, const std::byte* src, std::size_t bytes,
                std::size_t element_bytes) noexcept {
  const isa set = supported_isas().back();
  if (element_bytes == 2) compiled<swap_loop<std::uint16_t>>::with(set)(dst, src, bytes / 2);
  if (element_bytes == 4) compiled<swap_loop<std::uint32_t>>::with(set)(dst, src, bytes / 4);
  if (element_bytes == 8) compiled<swap_loop<std::uint64_t>>::with(set)(dst, src, bytes / 8);
}

}  // namespace headrace::detail

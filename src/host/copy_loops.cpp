#include "host/copy_loops.hpp"

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace headrace::detail {
namespace {

void copy_portable(std::byte* dst, const std::byte* src, std::size_t bytes) noexcept {
  std::memcpy(dst, src, bytes);
#ifdef __aarch64__
  // A release store orders earlier ones for other cores only, not for a device.
  asm volatile("dmb osh" ::: "memory");
#endif
}

#ifdef __x86_64__

constexpr std::size_t line_bytes = 64;
// The hardware prefetcher stops at each page boundary, so we ask for the next page ourselves.
constexpr std::size_t prefetch_bytes = 4096;

// Non-temporal stores skip the read of the destination that an ordinary store needs, and leave no
// dirty line in this core's cache for the GPU to wait for.
struct avx2_line {
  [[gnu::target("avx2")]] static void copy(std::byte* dst, const std::byte* src) noexcept {
    const __m256i low = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(src));
    const __m256i high = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(src + 32));
    _mm256_stream_si256(reinterpret_cast<__m256i*>(dst), low);
    _mm256_stream_si256(reinterpret_cast<__m256i*>(dst + 32), high);
  }
};

struct avx512_line {
  [[gnu::target("avx512f")]] static void copy(std::byte* dst, const std::byte* src) noexcept {
    _mm512_stream_si512(reinterpret_cast<__m512i*>(dst), _mm512_loadu_si512(src));
  }
};

template <class Line>
[[gnu::always_inline]] inline void copy_lines(std::byte* dst, const std::byte* src,
                                              std::size_t bytes) noexcept {
  std::size_t at = std::min(bytes, -reinterpret_cast<std::uintptr_t>(dst) % line_bytes);
  std::memcpy(dst, src, at);
  for (; at + prefetch_bytes < bytes; at += line_bytes) {
    __builtin_prefetch(src + at + prefetch_bytes, 0, 2);
    Line::copy(dst + at, src + at);
  }
  for (; at + line_bytes <= bytes; at += line_bytes) Line::copy(dst + at, src + at);
  std::memcpy(dst + at, src + at, bytes - at);
  _mm_sfence();
}

[[gnu::target("avx2")]] void copy_avx2(std::byte* dst, const std::byte* src,
                                       std::size_t bytes) noexcept {
  copy_lines<avx2_line>(dst, src, bytes);
}

[[gnu::target("avx512f")]] void copy_avx512(std::byte* dst, const std::byte* src,
                                            std::size_t bytes) noexcept {
  copy_lines<avx512_line>(dst, src, bytes);
}

#endif

}  // namespace

std::span<const named_copy_loop> copy_loops() noexcept {
  static constexpr std::array loops{
      named_copy_loop{.name = "portable", .run = copy_portable},
#ifdef __x86_64__
      named_copy_loop{.name = "avx2", .run = copy_avx2},
      named_copy_loop{.name = "avx512", .run = copy_avx512},
#endif
  };
#ifdef __x86_64__
  __builtin_cpu_init();  // We may be called from a static constructor.
  if (!__builtin_cpu_supports("avx2")) return std::span(loops).first(1);
  if (!__builtin_cpu_supports("avx512f")) return std::span(loops).first(2);
#endif
  return loops;
}

copy_loop best_copy_loop() noexcept {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  return copy_portable;  // Sanitizers do not see non-temporal stores.
#else
  return copy_loops().back().run;
#endif
}

}  // namespace headrace::detail

#include "host/copy_loops.hpp"

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <vector>

#ifdef __x86_64__
#include <cpuid.h>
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

[[gnu::target("avx512f,cldemote")]] void copy_demoting(std::byte* dst, const std::byte* src,
                                                       std::size_t bytes) noexcept {
  std::size_t at = 0;
  for (; at + line_bytes <= bytes; at += line_bytes) {
    if (at + prefetch_bytes < bytes) {
      __builtin_prefetch(src + at + prefetch_bytes, 0, 2);
      __builtin_prefetch(dst + at + prefetch_bytes, 0, 2);
    }
    _mm512_storeu_si512(dst + at, _mm512_loadu_si512(src + at));
    _cldemote(dst + at);
  }
  std::memcpy(dst + at, src + at, bytes - at);
}

bool has_cldemote() noexcept {
  unsigned eax = 0;
  unsigned ebx = 0;
  unsigned ecx = 0;
  unsigned edx = 0;
  return __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) != 0 && (ecx & bit_CLDEMOTE) != 0;
}

#endif

std::vector<named_copy_loop> supported_loops() {
  std::vector<named_copy_loop> loops;
  const auto add = [&loops](const char* name, store_to target, copy_loop run) {
    loops.push_back({.name = name, .target = target, .run = run});
  };
  add("portable", store_to::memory, copy_portable);
#ifdef __x86_64__
  __builtin_cpu_init();  // We may be called from a static constructor.
  if (__builtin_cpu_supports("avx2")) add("avx2", store_to::memory, copy_avx2);
  if (__builtin_cpu_supports("avx512f")) {
    add("avx512", store_to::memory, copy_avx512);
    if (has_cldemote()) add("avx512 demoting", store_to::shared_cache, copy_demoting);
  }
#endif
  return loops;
}

}  // namespace

std::span<const named_copy_loop> copy_loops() {
  static const auto* const loops = new std::vector(supported_loops());  // Also used during exit.
  return *loops;
}

copy_loop best_copy_loop(store_to target) {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  if (target == store_to::memory) return copy_portable;  // They do not see non-temporal stores.
#endif
  copy_loop best = nullptr;
  for (const named_copy_loop& loop : copy_loops()) {
    if (loop.target == target) best = loop.run;
  }
  return best;
}

}  // namespace headrace::detail

/// Policies for storing one cache line. A loop that uses a policy must be compiled for that
/// policy's instruction set.
#pragma once

#include <cstddef>
#include <cstring>

#ifdef __x86_64__
#include <immintrin.h>
#endif

#include "cpu/copy_loops.hpp"

namespace headrace::detail {

struct ordinary_line {
  static constexpr std::size_t register_bytes = 16;
  static constexpr bool prefetches_destination = false;
  static void copy(std::byte* dst, const void* src) noexcept { std::memcpy(dst, src, line_bytes); }
};

#ifdef __x86_64__

// `avx2_line` and `avx512_line` are non-temporal, and need `dst` aligned to a cache line.

struct avx2_line {
  static constexpr std::size_t register_bytes = 32;
  static constexpr bool prefetches_destination = false;
  [[gnu::target("avx2")]] static void copy(std::byte* dst, const void* src) noexcept {
    const __m256i low = _mm256_loadu_si256(static_cast<const __m256i*>(src));
    const __m256i high = _mm256_loadu_si256(static_cast<const __m256i*>(src) + 1);
    _mm256_stream_si256(reinterpret_cast<__m256i*>(dst), low);
    _mm256_stream_si256(reinterpret_cast<__m256i*>(dst + 32), high);
  }
};

struct avx512_line {
  static constexpr std::size_t register_bytes = 64;
  static constexpr bool prefetches_destination = false;
  [[gnu::target("avx512f")]] static void copy(std::byte* dst, const void* src) noexcept {
    _mm512_stream_si512(reinterpret_cast<__m512i*>(dst), _mm512_loadu_si512(src));
  }
};

/// Ordinary stores. They suit a thread whose later accesses push the line to the shared cache
/// before the GPU reads it.
struct cached_line {
  static constexpr std::size_t register_bytes = 64;
  static constexpr bool prefetches_destination = true;
  [[gnu::target("avx512f")]] static void copy(std::byte* dst, const void* src) noexcept {
    _mm512_storeu_si512(dst, _mm512_loadu_si512(src));
  }
};

/// Stores the line, and then moves it to the shared cache.
struct demoted_line {
  static constexpr std::size_t register_bytes = 64;
  static constexpr bool prefetches_destination = true;
  [[gnu::target("avx512f,cldemote")]] static void copy(std::byte* dst, const void* src) noexcept {
    cached_line::copy(dst, src);
    _cldemote(dst);
  }
};

#endif

}  // namespace headrace::detail

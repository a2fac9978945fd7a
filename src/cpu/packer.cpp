#include "cpu/packer.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <type_traits>

#include "base/number.hpp"
#include "cpu/line_stores.hpp"

namespace headrace::detail {
namespace {

static_assert(packed_row_bytes == line_bytes);

/// Tracks the minimum and the maximum of the rows added, separately in each SIMD lane.
template <class Integer, std::size_t RegisterBytes>
class extremes {
 public:
  void add(const std::byte* row) {
    for (std::size_t at = 0; at < packed_row_bytes; at += RegisterBytes) {
      lanes values;
      std::memcpy(&values, row + at, RegisterBytes);
      lowest_ = values < lowest_ ? values : lowest_;
      highest_ = values > highest_ ? values : highest_;
    }
  }

  [[nodiscard]] packed_header header() const {
    using word = std::make_unsigned_t<Integer>;
    std::array<Integer, RegisterBytes / sizeof(Integer)> each;
    const lanes lowest = lowest_;
    const lanes highest = highest_;
    std::memcpy(each.data(), &lowest, RegisterBytes);
    const auto base = static_cast<word>(std::ranges::min(each));
    std::memcpy(each.data(), &highest, RegisterBytes);
    const auto distance = static_cast<word>(static_cast<word>(std::ranges::max(each)) - base);
    return {.lowest = base, .width = static_cast<unsigned>(std::bit_width(distance))};
  }

 private:
  using lanes [[gnu::vector_size(RegisterBytes)]] = Integer;

  lanes lowest_ = lanes{} + std::numeric_limits<Integer>::max();
  lanes highest_ = lanes{} + std::numeric_limits<Integer>::min();
};

/// Writes one block, row by row.
template <class Word, class Line>
class block_writer {
 public:
  block_writer(std::byte* dst, const packed_header& header, bool another_follows)
      : dst_(dst),
        lowest_(static_cast<Word>(header.lowest)),
        width_(header.width),
        another_follows_(another_follows) {
    std::array<std::byte, packed_row_bytes> row{};
    std::memcpy(row.data(), &header.lowest, sizeof header.lowest);
    std::memcpy(&row[offsetof(packed_header, width)], &header.width, sizeof header.width);
    put(row.data());
  }

  void add(const std::byte* row) {
    registers values;
    for (std::size_t n = 0; n < count; ++n) {
      std::memcpy(&values[n], row + (n * sizeof(lanes)), sizeof(lanes));
      values[n] -= lowest_;
      filling_[n] |= values[n] << static_cast<Word>(filled_);
    }
    filled_ += width_;
    if (filled_ < bits) return;
    put_filling();
    filled_ -= bits;
    for (std::size_t n = 0; n < count; ++n) {
      filling_[n] = filled_ == 0 ? lanes{} : values[n] >> static_cast<Word>(width_ - filled_);
    }
  }

  /// Returns the end of the block.
  std::byte* finish() {
    if (filled_ != 0) put_filling();
    return dst_;
  }

 private:
  using lanes [[gnu::vector_size(Line::register_bytes)]] = Word;
  static constexpr unsigned bits = 8 * sizeof(Word);
  static constexpr std::size_t count = packed_row_bytes / Line::register_bytes;
  using registers = lanes[count];  // NOLINT(*-c-arrays): a template would drop the attribute

  void put_filling() {
    registers row;  // A copy, so that the original can stay in registers.
    for (std::size_t n = 0; n < count; ++n) row[n] = filling_[n];
    put(&row);
  }

  void put(const void* row) {
    if (Line::prefetches_destination && another_follows_) {
      __builtin_prefetch(dst_ + packed_block_bytes, 0, 2);
    }
    Line::copy(dst_, row);
    dst_ += packed_row_bytes;
  }

  registers filling_{};
  std::byte* dst_;
  Word lowest_;
  unsigned width_;
  unsigned filled_ = 0;
  bool another_follows_;
};

/// Finds the extremes of the next block while packing the current one, so that the thread's loads,
/// arithmetic and stores all overlap.
template <class Integer, class Line>
std::size_t pack_blocks(std::byte* dst, const std::byte* src, std::size_t bytes) {
  extremes<Integer, Line::register_bytes> next;
  const auto measure = [&](std::size_t at) {
    if (at + prefetch_bytes < bytes) __builtin_prefetch(src + at + prefetch_bytes, 0, 2);
    if (at < bytes) next.add(src + at);
  };
  for (std::size_t at = 0; at < packed_value_bytes; at += packed_row_bytes) measure(at);

  std::size_t saved = 0;
  for (std::size_t begin = 0; begin < bytes; begin += packed_value_bytes) {
    const std::size_t raw = std::min(packed_value_bytes, bytes - begin);
    block_writer<std::make_unsigned_t<Integer>, Line> block(dst, next.header(),
                                                            begin + raw < bytes);
    next = {};
    for (std::size_t at = begin; at < begin + raw; at += packed_row_bytes) {
      measure(at + packed_value_bytes);
      block.add(src + at);
    }
    saved += raw - std::min(raw, static_cast<std::size_t>(block.finish() - dst));
    dst += packed_block_bytes;
  }
  return saved;
}

}  // namespace

pack_loop pack_loop_for(dtype integer, [[maybe_unused]] store_to target, [[maybe_unused]] isa set) {
  return with_dtype(integer, [&]<dtype Type>() -> pack_loop {
    if constexpr (is_integer(Type)) {
#ifdef __x86_64__
      if (set == isa::avx512 && target == store_to::shared_cache) {
        return compiled<pack_blocks<stored<Type>, demoted_line>>::for_avx512;
      }
      if (set == isa::avx512 && target == store_to::shared_cache_later) {
        return compiled<pack_blocks<stored<Type>, cached_line>>::for_avx512;
      }
      if (set != isa::baseline && streams_to(target)) {
        return set == isa::avx512 ? compiled<pack_blocks<stored<Type>, avx512_line>>::for_avx512
                                  : compiled<pack_blocks<stored<Type>, avx2_line>>::for_avx2;
      }
#endif
      return pack_blocks<stored<Type>, ordinary_line>;
    } else {
      return nullptr;
    }
  });
}

}  // namespace headrace::detail

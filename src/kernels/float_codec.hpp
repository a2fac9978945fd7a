/// Packs one tile of 16-bit or 32-bit values without loss, within a block's shared memory.
///
/// A value's *symbol* is the 8 bits below its highest: the exponent of a bf16 or an f32, or that of
/// an f16 with three further bits. Most symbols of a tile lie in a narrow window, and are replaced
/// by a short *code*, their position in that window. The code of all ones is an *escape*: its
/// symbol is stored whole. The other bits are nearly random, and stay as they are.
///
/// One thread handles a *group* of 32 values. Its cells alternate with those of the other groups,
/// so that neighbouring threads access neighbouring cells. A packed tile consists of:
///
///   a `codec_header`
///   if the tile is sparse, a word for each group, whose bits mark the values other than 0; the
///     rest of the tile then describes only those values
///   the bits outside the symbols
///   for each bit of a code, a word for each group
///   the symbols of the escapes
#pragma once

#include <array>
#include <cstdint>
#include <type_traits>

#include "base/units.hpp"
#include "kernels/block.hpp"

namespace headrace::detail {

inline constexpr unsigned codec_tile_bytes = 16 * KiB;

struct alignas(cell) codec_header {
  std::uint16_t value_bytes = 0;
  std::uint16_t values = 0;  ///< How many values have a code.
  std::uint32_t code_bits = 1;
  std::uint32_t first_symbol = 0;
  std::uint32_t mask_bytes = 0;  ///< 0 unless the tile is sparse and has values.
};

/// A block's shared memory.
struct codec_scratch {
  /// Until its size is known, a packed tile may be a little longer than the values.
  using buffer = std::array<cell, (codec_tile_bytes / cell_bytes) + 4>;

  buffer first_buffer;
  buffer second_buffer;
  std::array<std::uint32_t, prefix_sums::most> nonzero;  ///< The mask of each group.
  std::array<std::uint32_t, prefix_sums::most> escapes;  ///< Marks each group's escapes.
  prefix_sums sums;
  unsigned best_window;
  unsigned lower_halves_are_zero;
  std::uint32_t offset;  ///< Of the packed tile, in its parcel.

  HEADRACE_PORTABLE std::uintptr_t first() {
    return reinterpret_cast<std::uintptr_t>(&first_buffer);
  }
  HEADRACE_PORTABLE std::uintptr_t second() {
    return reinterpret_cast<std::uintptr_t>(&second_buffer);
  }
};

/// Bytes in one of the scratch's buffers.
struct shared_bytes {
  std::uintptr_t address = 0;
  unsigned size = 0;
};

template <class Value>
class float_codec {
 public:
  static constexpr unsigned group_values = 32;
  static constexpr unsigned group_bytes = group_values * sizeof(Value);

  /// Packs the `bytes` in the first buffer, which zeros must pad to whole groups. Returns a size of
  /// 0 if that would save nothing. Either way, it may overwrite both buffers.
  template <class Block>
  static HEADRACE_PORTABLE shared_bytes pack(const Block& block, codec_scratch& shared,
                                             unsigned bytes) {
    grouped values{.address = shared.first(),
                   .groups = groups_for(divide_up(bytes, sizeof(Value)))};
    codec_header header = choose_code(block, shared, values);
    std::uintptr_t packed = shared.second();
    const unsigned masks = values.groups;
    if (header.mask_bytes != 0) {
      header.values =
          static_cast<std::uint16_t>(drop_zeros(block, shared, values, shared.second()));
      if (header.values == 0) header.mask_bytes = 0;
      values = {.address = shared.second(), .groups = groups_for(header.values)};
      packed = shared.first();
    }
    const sections at = sections_of(header, packed);
    for_each_number(block, values.groups, [&](unsigned group) {
      shared.escapes[group] = encode_group(header, values, group, at);
      shared.sums.counts[group] = count_ones(shared.escapes[group]);
    });
    shared.sums.compute(block, values.groups);
    const auto used = static_cast<unsigned>(at.symbols - packed) + shared.sums.total();
    if (round_up(used, cell_bytes) >= round_up(bytes, cell_bytes)) return {};

    for_each_number(block, prefix_sums::most, [&](unsigned n) {
      if (n == 0) store(packed, header);
      if (4 * n < header.mask_bytes) store(at.masks + (4UL * n), n < masks ? shared.nonzero[n] : 0);
      if (n >= values.groups) return;
      for_each_escape(shared, values, n, at, [](std::uintptr_t half, std::uintptr_t symbol) {
        store(symbol, static_cast<std::uint8_t>(load<std::uint16_t>(half) >> 7U));
      });
    });
    return {.address = packed, .size = static_cast<unsigned>(round_up(used, cell_bytes))};
  }

  /// Unpacks the first buffer to `bytes` of values, and returns their address.
  template <class Block>
  static HEADRACE_PORTABLE std::uintptr_t unpack(const Block& block, codec_scratch& shared,
                                                 unsigned bytes) {
    const auto header = load<codec_header>(shared.first());
    const sections at = sections_of(header, shared.first());
    const grouped values{.address = shared.second(), .groups = groups_for(header.values)};
    for_each_number(block, values.groups, [&](unsigned group) {
      shared.escapes[group] = decode_group(header, values, group, at);
      shared.sums.counts[group] = count_ones(shared.escapes[group]);
    });
    shared.sums.compute(block, values.groups);
    for_each_number(block, values.groups, [&](unsigned group) {
      for_each_escape(shared, values, group, at, [](std::uintptr_t half, std::uintptr_t symbol) {
        const unsigned others = load<std::uint16_t>(half) & 0x807FU;
        store(half, static_cast<std::uint16_t>(others | (load<std::uint8_t>(symbol) * 0x80U)));
      });
    });
    if (header.mask_bytes == 0 && header.values != 0) return values.address;

    const grouped all{.address = shared.first(),
                      .groups = groups_for(divide_up(bytes, sizeof(Value)))};
    for_each_number(block, all.groups, [&](unsigned group) {
      shared.nonzero[group] =
          header.values != 0 ? load<std::uint32_t>(at.masks + (4UL * group)) : 0;
      shared.sums.counts[group] = count_ones(shared.nonzero[group]);
    });
    shared.sums.compute(block, all.groups);
    for_each_number(block, all.groups * (group_bytes / cell_bytes), [&](unsigned n) {
      store(all.address + (n * std::uintptr_t{cell_bytes}), cell{});
    });
    for_each_number(block, all.groups, [&](unsigned group) {
      for_each_nonzero(shared, all, group, values.address,
                       [](std::uintptr_t spread, std::uintptr_t compact) {
                         store(spread, load<Value>(compact));
                       });
    });
    return all.address;
  }

 private:
  static constexpr bool is_wide = sizeof(Value) == 4;
  static constexpr std::uint32_t each_byte = 0x01010101;
  static constexpr std::uint32_t high_bits = 0x80808080;

  /// Memory whose cells are dealt to the groups in turn.
  struct grouped {
    std::uintptr_t address = 0;
    unsigned groups = 0;

    [[nodiscard]] constexpr std::uintptr_t cell_at(unsigned group, unsigned nth) const {
      return address + (((nth * groups) + group) * std::uintptr_t{cell_bytes});
    }
    [[nodiscard]] constexpr std::uintptr_t value_at(unsigned group, unsigned nth) const {
      const unsigned offset = nth * sizeof(Value);
      return cell_at(group, offset / cell_bytes) + (offset % cell_bytes);
    }
  };

  struct sections {
    std::uintptr_t masks = 0;
    grouped other_bits{};
    std::uintptr_t codes = 0;
    std::uintptr_t symbols = 0;
  };

  static constexpr unsigned groups_for(std::size_t values) {
    return static_cast<unsigned>(divide_up(values, group_values));
  }

  static constexpr sections sections_of(const codec_header& header, std::uintptr_t packed) {
    const unsigned groups = groups_for(header.values);
    const std::uintptr_t masks = packed + sizeof header;
    const std::uintptr_t codes =
        masks + header.mask_bytes + (groups * std::uintptr_t{group_bytes - group_values});
    return {.masks = masks,
            .other_bits = {.address = masks + header.mask_bytes, .groups = groups},
            .codes = codes,
            .symbols = codes + (4UL * groups * header.code_bits)};
  }

  /// Picks the window, and whether the tile is sparse, from a sample of the values.
  template <class Block>
  static HEADRACE_PORTABLE codec_header choose_code(const Block& block, codec_scratch& shared,
                                                    grouped values) {
    constexpr unsigned symbols = prefix_sums::most;
    constexpr unsigned samples = 512;
    prefix_sums& histogram = shared.sums;
    for_each_number(block, symbols, [&](unsigned symbol) {
      histogram.counts[symbol] = 0;
      if (symbol == 0) shared.best_window = ~0U;
    });
    const unsigned count = values.groups * group_values;
    for_each_number(block, samples, [&](unsigned n) {
      // The offset varies, so that data in columns is sampled fairly.
      const unsigned index = ((n * count) + (n * 203 % samples * count / samples)) / samples;
      const auto value = std::uint32_t{load<Value>(values.address + (index * sizeof(Value)))};
      if (value != 0) fetch_and_add(histogram.counts[(value >> (is_wide ? 23U : 7U)) & 0xFFU], 1U);
    });
    histogram.compute(block, symbols);
    const unsigned nonzeros = histogram.total();
    for_each_number(block, symbols, [&](unsigned first) {
      unsigned best = ~0U;
      for (unsigned bits = 1; bits < 8; ++bits) {
        const unsigned inside =
            histogram.before(first + (1U << bits) - 1) - histogram.before(first);
        const unsigned cost = (bits * nonzeros) + (8 * (nonzeros - inside));
        best = std::min(best, (cost << 16U) | (bits << 8U) | first);
      }
      keep_minimum(shared.best_window, best);
    });
    // A mask costs each value a bit, and saves each zero some 19.
    const bool is_sparse = 16 * (samples - nonzeros) >= samples;
    return {.value_bytes = sizeof(Value),
            .values = static_cast<std::uint16_t>(count),
            .code_bits = (shared.best_window >> 8U) & 0xFFU,
            .first_symbol = shared.best_window & 0xFFU,
            .mask_bytes =
                is_sparse ? static_cast<unsigned>(round_up(4UL * values.groups, cell_bytes)) : 0};
  }

  /// Copies the values other than 0 to `compact`, pads them to whole groups, and counts them.
  template <class Block>
  static HEADRACE_PORTABLE unsigned drop_zeros(const Block& block, codec_scratch& shared,
                                               grouped values, std::uintptr_t compact) {
    for_each_number(block, values.groups, [&](unsigned group) {
      constexpr unsigned per_word = 4 / sizeof(Value);
      std::uint32_t mask = 0;
      HEADRACE_UNROLL
      for (unsigned nth = 0; nth < group_bytes / cell_bytes; ++nth) {
        const auto next = load<cell>(values.cell_at(group, nth));
        HEADRACE_UNROLL
        for (unsigned n = 0; n < 4 * per_word; ++n) {
          const auto value = static_cast<Value>(next.words[n / per_word] >> (n % per_word * 16));
          mask |= (value != 0 ? 1U : 0U) << ((nth * 4 * per_word) + n);
        }
      }
      shared.nonzero[group] = mask;
      shared.sums.counts[group] = count_ones(mask);
    });
    shared.sums.compute(block, values.groups);
    const unsigned count = shared.sums.total();
    for_each_number(block, prefix_sums::most, [&](unsigned n) {
      if (count + n < groups_for(count) * group_values) {
        store(compact + ((count + n) * sizeof(Value)), Value{0});
      }
      if (n >= values.groups) return;
      for_each_nonzero(shared, values, n, compact, [](std::uintptr_t spread, std::uintptr_t place) {
        store(place, load<Value>(spread));
      });
    });
    return count;
  }

  /// Calls `visit` with the two addresses of each nonzero value: in `all`, and in `compact`.
  template <class Visitor>
  static HEADRACE_PORTABLE void for_each_nonzero(const codec_scratch& shared, grouped all,
                                                 unsigned group, std::uintptr_t compact,
                                                 const Visitor& visit) {
    compact += shared.sums.before(group) * sizeof(Value);
    for (std::uint32_t left = shared.nonzero[group]; left != 0; left &= left - 1) {
      visit(all.value_at(group, lowest_one(left)), compact);
      compact += sizeof(Value);
    }
  }

  /// Calls `visit` with two addresses for each escape: of its value's upper 16 bits, and of its
  /// symbol in the packed tile.
  template <class Visitor>
  static HEADRACE_PORTABLE void for_each_escape(const codec_scratch& shared, grouped values,
                                                unsigned group, const sections& at,
                                                const Visitor& visit) {
    std::uintptr_t symbol = at.symbols + shared.sums.before(group);
    for (std::uint32_t left = shared.escapes[group]; left != 0; left &= left - 1) {
      const unsigned quad = lowest_one(left) % 8;
      const unsigned byte = lowest_one(left) / 8;
      const unsigned nth = (4 * quad) + (byte % 2 * 2) + (byte / 2);
      visit(values.value_at(group, nth) + sizeof(Value) - 2, symbol++);
    }
  }

  // The functions below handle a *quad* of four values at once, with one byte of a word for each,
  // in the order 0, 2, 1, 3. In a word of codes, bit `8 * byte + quad` belongs to that value.

  /// The upper 16 bits of a group's values, two in each word.
  using halves = std::array<std::uint32_t, group_values / 2>;

  /// Returns the upper halves. The lower ones of 32-bit values go to `other_bits` as they are.
  static HEADRACE_PORTABLE halves split_values(grouped values, unsigned group, grouped other_bits) {
    halves upper;
    HEADRACE_UNROLL
    for (unsigned nth = 0; nth < 4; ++nth) {
      const auto first = load<cell>(values.cell_at(group, is_wide ? 2 * nth : nth));
      const auto second = is_wide ? load<cell>(values.cell_at(group, (2 * nth) + 1)) : first;
      cell lower;
      HEADRACE_UNROLL
      for (unsigned n = 0; n < 4; ++n) {
        const std::uint32_t even = (n < 2 ? first : second).words[n % 2 * 2];
        const std::uint32_t odd = (n < 2 ? first : second).words[(n % 2 * 2) + 1];
        upper[(4 * nth) + n] = is_wide ? (even >> 16U) | (odd & 0xFFFF0000) : first.words[n];
        lower.words[n] = (even & 0xFFFFU) | (odd << 16U);
      }
      if constexpr (is_wide) store(other_bits.cell_at(group, 2 + nth), lower);
    }
    return upper;
  }

  /// The reverse of `split_values`.
  static HEADRACE_PORTABLE void join_values(const halves& upper, grouped values, unsigned group,
                                            grouped other_bits) {
    HEADRACE_UNROLL
    for (unsigned nth = 0; nth < 4; ++nth) {
      const auto lower = is_wide ? load<cell>(other_bits.cell_at(group, 2 + nth)) : cell{};
      std::array<cell, 2> joined;
      HEADRACE_UNROLL
      for (unsigned n = 0; n < 4; ++n) {
        const std::uint32_t pair = upper[(4 * nth) + n];
        if constexpr (is_wide) {
          joined[n / 2].words[2UL * (n % 2)] = (pair << 16U) | (lower.words[n] & 0xFFFFU);
          joined[n / 2].words[(n % 2 * 2) + 1] = (pair & 0xFFFF0000) | (lower.words[n] >> 16U);
        } else {
          joined[0].words[n] = pair;
        }
      }
      store(values.cell_at(group, is_wide ? 2 * nth : nth), joined[0]);
      if constexpr (is_wide) store(values.cell_at(group, (2 * nth) + 1), joined[1]);
    }
  }

  /// Writes all of a group but its escapes' symbols, and returns the bits that mark those.
  static HEADRACE_PORTABLE std::uint32_t encode_group(const codec_header& header, grouped values,
                                                      unsigned group, const sections& at) {
    const auto symbols_of = [](std::uint32_t pair) { return (pair >> 7U) & 0x00FF00FFU; };
    const auto others_of = [](std::uint32_t pair) {
      return (pair & 0x007F007FU) | ((pair >> 8U) & 0x00800080U);
    };
    const halves upper = split_values(values, group, at.other_bits);
    const std::uint32_t first = header.first_symbol * each_byte;
    const std::uint32_t escape = ((1U << header.code_bits) - 1) * each_byte;
    std::array<cell, 2> others;
    std::array<std::uint32_t, 8> codes;
    HEADRACE_UNROLL
    for (unsigned quad = 0; quad < 8; ++quad) {
      const std::uint32_t left = upper[2UL * quad];
      const std::uint32_t right = upper[(2 * quad) + 1];
      others[quad / 4].words[quad % 4] = others_of(left) | (others_of(right) << 8U);
      const std::uint32_t symbols = symbols_of(left) | (symbols_of(right) << 8U);
      // This subtracts `first` from each byte, with no borrow between the bytes.
      const std::uint32_t places =
          ((symbols | high_bits) - (first & ~high_bits)) ^ ((symbols ^ ~first) & high_bits);
      const std::uint32_t outside = (((places | high_bits) - escape) | places) & high_bits;
      codes[quad] = places | ((outside >> 7U) * 0xFFU);
    }
    store(at.other_bits.cell_at(group, 0), others[0]);
    store(at.other_bits.cell_at(group, 1), others[1]);

    std::uint32_t escapes = ~0U;
    for (unsigned bit = 0; bit < header.code_bits; ++bit) {
      std::uint32_t word = 0;
      HEADRACE_UNROLL
      for (unsigned quad = 0; quad < 8; ++quad) word |= ((codes[quad] >> bit) & each_byte) << quad;
      store(at.codes + (4UL * ((bit * values.groups) + group)), word);
      escapes &= word;
    }
    return escapes;
  }

  /// The reverse of `encode_group`. It leaves the escapes with a wrong symbol.
  static HEADRACE_PORTABLE std::uint32_t decode_group(const codec_header& header, grouped values,
                                                      unsigned group, const sections& at) {
    std::array<std::uint32_t, 8> codes{};
    std::uint32_t escapes = ~0U;
    for (unsigned bit = 0; bit < header.code_bits; ++bit) {
      const auto word = load<std::uint32_t>(at.codes + (4UL * ((bit * values.groups) + group)));
      HEADRACE_UNROLL
      for (unsigned quad = 0; quad < 8; ++quad) codes[quad] |= ((word >> quad) & each_byte) << bit;
      escapes &= word;
    }

    const auto pair_of = [](std::uint32_t symbols, std::uint32_t others) {
      return ((symbols & 0x00FF00FFU) << 7U) | (others & 0x007F007FU) |
             ((others & 0x00800080U) << 8U);
    };
    const std::uint32_t first = header.first_symbol * each_byte;
    const std::array others{load<cell>(at.other_bits.cell_at(group, 0)),
                            load<cell>(at.other_bits.cell_at(group, 1))};
    halves upper;
    HEADRACE_UNROLL
    for (unsigned quad = 0; quad < 8; ++quad) {
      // This adds `first` to each byte, with no carry between the bytes.
      const std::uint32_t symbols = (codes[quad] + (first & ~high_bits)) ^ (first & high_bits);
      const std::uint32_t rest = others[quad / 4].words[quad % 4];
      upper[2UL * quad] = pair_of(symbols, rest);
      upper[(2 * quad) + 1] = pair_of(symbols >> 8U, rest >> 8U);
    }
    join_values(upper, values, group, at.other_bits);
    return escapes;
  }
};

}  // namespace headrace::detail

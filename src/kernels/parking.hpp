/// The kernels of `park` and `fetch`. Each block packs or unpacks one tile of an array.
///
/// A *parcel* is the packed form of up to some thousands of tiles. It has a cell with its size,
/// then a `parcel_entry` for each tile, and then the tiles, in the order in which their blocks have
/// finished. Its size is unknown until then, so it lies in two places: a *body* of the predicted
/// size, and an *overflow* for the rest.
#pragma once

#include <array>
#include <cstdint>

#include "kernels/elements.hpp"
#include "kernels/float_codec.hpp"

namespace headrace::detail {

/// A tile that is as long as its values, rounded up to cells, holds them unchanged.
struct alignas(8) parcel_entry {
  std::uint32_t offset = 0;
  std::uint32_t bytes = 0;
};

/// The offset of a parcel's first tile.
constexpr std::size_t parcel_index_bytes(std::size_t tiles) {
  return cell_bytes + round_up(tiles * sizeof(parcel_entry), cell_bytes);
}

/// Consecutive bytes of one array.
struct parcel_piece {
  /// Their address, or if the array is strided, their position in the order of its layout.
  std::uintptr_t start = 0;
  std::uint32_t bytes = 0;
  std::uint16_t first_tile = 0;  ///< Within the parcel.
  bool has_wide_values = false;  ///< They have 32 bits. Every other type passes for 16.
};

struct parcel_task {
  static constexpr unsigned most_pieces = 128;

  std::uintptr_t body = 0;
  std::uintptr_t overflow = 0;
  std::uint32_t body_bytes = 0;
  std::uint32_t tiles = 0;  ///< Of the whole parcel, which may take several launches.
  /// For packing: the tiles and the bytes so far, in one word. It is 0 between two parcels.
  unsigned long long* progress = nullptr;
  layout strided{};  ///< If its rank is not 0, this is the array of the one piece.
  std::uint32_t count = 0;
  std::array<parcel_piece, most_pieces> pieces{};

  /// Calls `visit(address, distance, bytes)` for a tile's bytes in the body, and in the overflow.
  template <class Visitor>
  HEADRACE_PORTABLE void for_each_place(parcel_entry tile, const Visitor& visit) const {
    const std::uint32_t in_body =
        std::min(body_bytes - std::min(body_bytes, tile.offset), tile.bytes);
    if (in_body != 0) visit(body + tile.offset, 0U, in_body);
    if (in_body == tile.bytes) return;
    visit(overflow + (tile.offset + in_body - body_bytes), in_body, tile.bytes - in_body);
  }
  [[nodiscard]] constexpr std::uintptr_t entry_of(unsigned tile) const {
    return body + cell_bytes + (tile * sizeof(parcel_entry));
  }
};

/// The tile that a block handles. Unlike the piece, it has at most `codec_tile_bytes`.
HEADRACE_PORTABLE parcel_piece tile_of_block(const parcel_task& task, unsigned block) {
  const unsigned tile = task.pieces[0].first_tile + block;
  unsigned low = 0;
  for (unsigned high = task.count; high - low > 1;) {
    const unsigned middle = (low + high) / 2;
    (task.pieces[middle].first_tile <= tile ? low : high) = middle;
  }
  const parcel_piece piece = task.pieces[low];
  const unsigned before = (tile - piece.first_tile) * codec_tile_bytes;
  return {.start = piece.start + before,
          .bytes = std::min(piece.bytes - before, +codec_tile_bytes),
          .first_tile = static_cast<std::uint16_t>(tile),
          .has_wide_values = piece.has_wide_values};
}

/// The part of the cell at `offset` that lies within `bytes`.
constexpr cell_range cell_within(unsigned bytes, unsigned offset) {
  return {.end = offset < bytes ? std::min(bytes - offset, +cell_bytes) : 0};
}

/// Brings a tile's values to shared memory, and pads them with zeros to whole groups.
template <class Block>
HEADRACE_PORTABLE void load_tile(const Block& block, const parcel_task& task, parcel_piece tile,
                                 std::uintptr_t shared) {
  const bool is_dense = task.strided.rank == 0;
  if (is_dense && tile.bytes == codec_tile_bytes && tile.start % cell_bytes == 0) {
    copy_cells(block, shared, tile.start, tile.bytes);
    return;
  }
  const auto padded = round_up(tile.bytes, float_codec<std::uint32_t>::group_bytes);
  for_each_number(block, static_cast<unsigned>(padded / cell_bytes), [&](unsigned n) {
    const unsigned at = n * cell_bytes;
    store(shared + at, is_dense ? load_cell(tile.start + at, cell_within(tile.bytes, at)) : cell{});
  });
  if (is_dense) return;
  const std::size_t size = task.strided.item_bytes;
  for_each_number(block, static_cast<unsigned>(tile.bytes / size), [&](unsigned n) {
    const std::uintptr_t element = locate(task.strided, (tile.start / size) + n);
    store_element(shared + (n * size), size, load_element(element, size));
  });
}

template <class Block>
HEADRACE_PORTABLE void store_tile(const Block& block, const parcel_task& task, parcel_piece tile,
                                  std::uintptr_t shared) {
  if (task.strided.rank == 0) {
    for_each_number(
        block, static_cast<unsigned>(divide_up(tile.bytes, cell_bytes)), [&](unsigned n) {
          const unsigned at = n * cell_bytes;
          store_cell(tile.start + at, cell_within(tile.bytes, at), load<cell>(shared + at));
        });
    return;
  }
  const std::size_t size = task.strided.item_bytes;
  for_each_number(block, static_cast<unsigned>(tile.bytes / size), [&](unsigned n) {
    const std::uintptr_t element = locate(task.strided, (tile.start / size) + n);
    store_element(element, size, load_element(shared + (n * size), size));
  });
}

/// Finds room for a tile in the parcel, and enters it in the index. Returns its offset.
HEADRACE_PORTABLE std::uint32_t place_tile(const parcel_task& task, unsigned tile,
                                           std::uint32_t bytes) {
  const unsigned long long before = fetch_and_add(*task.progress, (1ULL << 32U) + bytes);
  const auto offset = static_cast<std::uint32_t>(before + parcel_index_bytes(task.tiles));
  store(task.entry_of(tile), parcel_entry{.offset = offset, .bytes = bytes});
  if ((before >> 32U) + 1 == task.tiles) {
    store(task.body, cell{.words = {offset + bytes}});
    *task.progress = 0;
  }
  return offset;
}

/// Whether a sample of the first buffer looks like f32 that was converted from bf16. Such values
/// pack twice as well if they pass for 16-bit values, every other one of which is 0.
template <class Block>
HEADRACE_PORTABLE bool looks_widened(const Block& block, codec_scratch& shared, unsigned bytes) {
  constexpr unsigned samples = 256;
  for_each_number(block, 1, [&](unsigned /*only*/) { shared.lower_halves_are_zero = 1; });
  for_each_number(block, samples, [&](unsigned n) {
    const unsigned index = n * (bytes / 4) / samples;
    if (load<std::uint16_t>(shared.first() + (4UL * index)) != 0) {
      keep_minimum(shared.lower_halves_are_zero, 0);
    }
  });
  return shared.lower_halves_are_zero != 0;
}

template <class Block>
HEADRACE_PORTABLE void pack_tile(const parcel_task& task, const Block& block,
                                 codec_scratch& shared) {
  const parcel_piece tile = tile_of_block(task, block.index);
  load_tile(block, task, tile, shared.first());
  shared_bytes packed = tile.has_wide_values && !looks_widened(block, shared, tile.bytes)
                            ? float_codec<std::uint32_t>::pack(block, shared, tile.bytes)
                            : float_codec<std::uint16_t>::pack(block, shared, tile.bytes);
  if (packed.size == 0) {
    load_tile(block, task, tile, shared.first());
    packed = {.address = shared.first(),
              .size = static_cast<unsigned>(round_up(tile.bytes, cell_bytes))};
  }
  for_each_number(block, 1, [&](unsigned /*only*/) {
    shared.offset = place_tile(task, tile.first_tile, packed.size);
  });
  task.for_each_place({.offset = shared.offset, .bytes = packed.size},
                      [&](std::uintptr_t address, unsigned distance, unsigned bytes) {
                        copy_cells(block, address, packed.address + distance, bytes);
                      });
}

template <class Block>
HEADRACE_PORTABLE void unpack_tile(const parcel_task& task, const Block& block,
                                   codec_scratch& shared) {
  const parcel_piece tile = tile_of_block(task, block.index);
  const auto entry = load<parcel_entry>(task.entry_of(tile.first_tile));
  task.for_each_place(entry, [&](std::uintptr_t address, unsigned distance, unsigned bytes) {
    copy_cells(block, shared.first() + distance, address, bytes);
  });
  std::uintptr_t values = shared.first();
  if (entry.bytes < tile.bytes) {
    values = load<codec_header>(values).value_bytes == 4
                 ? float_codec<std::uint32_t>::unpack(block, shared, tile.bytes)
                 : float_codec<std::uint16_t>::unpack(block, shared, tile.bytes);
  }
  store_tile(block, task, tile, values);
}

}  // namespace headrace::detail

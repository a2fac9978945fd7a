/// The kernels that reorder, convert and unpack between staging memory and an array on the GPU.
///
/// A block moves one *tile* at a time over the link, in whole cells, and keeps it in shared memory.
/// So the link sees only long, aligned accesses, in whatever order the threads use the elements.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "base/layout.hpp"
#include "base/number.hpp"
#include "base/packed_block.hpp"
#include "kernels/block.hpp"

namespace headrace::detail {

/// Tiles are short, because the link idles while the last tiles of a launch are processed.
inline constexpr unsigned tile_bytes = 4 * KiB;

struct element_task {
  std::uintptr_t staged = 0;  ///< Aligned to a cell. The last cell is read or written whole.
  std::size_t first = 0;      ///< The array's index of the first staged element.
  std::size_t elements = 0;
  layout array{};  ///< Its items are single elements.
  conversion change{};
};

/// Calls `visit` with an unsigned integer of `bytes` bytes.
template <class Visitor>
HEADRACE_PORTABLE auto with_word(std::size_t bytes, const Visitor& visit) {
  if (bytes == 1) return visit(std::uint8_t{});
  if (bytes == 2) return visit(std::uint16_t{});
  if (bytes == 4) return visit(std::uint32_t{});
  return visit(std::uint64_t{});
}

HEADRACE_PORTABLE std::uint64_t load_element(std::uintptr_t address, std::size_t bytes) {
  return with_word(bytes,
                   [&](auto word) -> std::uint64_t { return load<decltype(word)>(address); });
}

HEADRACE_PORTABLE void store_element(std::uintptr_t address, std::size_t bytes,
                                     std::uint64_t bits) {
  with_word(bytes, [&](auto word) { store(address, static_cast<decltype(word)>(bits)); });
}

HEADRACE_PORTABLE std::uintptr_t locate(const layout& array, std::size_t element) {
  if (array.rank <= 1) {
    return array.first + (element * static_cast<std::size_t>(array.axes[0].stride));
  }
  std::uintptr_t address = array.first;
  unsigned n = 0;
  for (; n + 1 < array.rank; ++n) {
    const std::size_t slower = element / array.axes[n].extent;
    address += (element - (slower * array.axes[n].extent)) *
               static_cast<std::size_t>(array.axes[n].stride);
    element = slower;
  }
  return address + (element * static_cast<std::size_t>(array.axes[n].stride));
}

template <class Carrier>
HEADRACE_PORTABLE std::uint64_t convert_through(const conversion& change, std::uint64_t bits) {
  auto value = bits_as<Carrier>(bits);
  if constexpr (std::is_floating_point_v<Carrier>) {
    value = with_dtype(change.from, [bits]<dtype From>() {
      return widen<Carrier, From>(bits_as<stored<From>>(bits));
    });
    if (change.scaled) value = apply_scale(value, change);
  }
  return with_dtype(change.to,
                    [value]<dtype To>() { return bits_as<std::uint64_t>(round_to<To>(value)); });
}

/// Calls `store(n, convert(load(n)))` for one thread's share of `count` elements.
template <class Load, class Store>
HEADRACE_PORTABLE void map_share(const conversion& change, unsigned thread, unsigned threads,
                                 unsigned count, const Load& load, const Store& store) {
  const auto loop = [&](const auto& map) {
    for (unsigned n = thread; n < count; n += threads) store(n, map(load(n)));
  };
  const dtype carrier = carrier_of(change);
  if (!change.changes_bits()) {
    loop([](std::uint64_t bits) { return bits; });
  } else if (carrier == dtype::f32) {
    loop([&](std::uint64_t bits) { return convert_through<float>(change, bits); });
  } else if (carrier == dtype::f64) {
    loop([&](std::uint64_t bits) { return convert_through<double>(change, bits); });
  } else if (carrier == dtype::i64) {
    loop([&](std::uint64_t bits) { return convert_through<std::int64_t>(change, bits); });
  } else {
    loop([&](std::uint64_t bits) { return convert_through<std::uint64_t>(change, bits); });
  }
}

/// Calls `visit(tile number, first element, element count)` for each tile that this block handles.
template <class Block, class Visitor>
HEADRACE_PORTABLE void for_each_tile(const element_task& task, const Block& block,
                                     unsigned tile_elements, const Visitor& visit) {
  for (std::size_t tile = block.index; tile * tile_elements < task.elements; tile += block.count) {
    const std::size_t before = tile * tile_elements;
    visit(tile, task.first + before,
          static_cast<unsigned>(std::min<std::size_t>(tile_elements, task.elements - before)));
  }
}

/// Converts staged elements into the array. `shared` is `tile_bytes` of the block's shared memory.
template <class Block>
HEADRACE_PORTABLE void write_array(const element_task& task, const Block& block,
                                   std::uintptr_t shared) {
  const auto size = static_cast<unsigned>(size_of(task.change.from));
  for_each_tile(
      task, block, tile_bytes / size, [&](std::size_t tile, std::size_t first, unsigned count) {
        copy_cells(block, shared, task.staged + (tile * tile_bytes), std::size_t{count} * size);
        block.each([&](unsigned thread) {
          map_share(
              task.change, thread, block.threads, count,
              [&](std::size_t n) { return load_element(shared + (n * size), size); },
              [&](std::size_t n, std::uint64_t bits) {
                store_element(locate(task.array, first + n), task.array.item_bytes, bits);
              });
        });
      });
}

/// The reverse of `write_array`: converts the array's elements into staging memory.
template <class Block>
HEADRACE_PORTABLE void read_array(const element_task& task, const Block& block,
                                  std::uintptr_t shared) {
  const auto size = static_cast<unsigned>(size_of(task.change.to));
  for_each_tile(
      task, block, tile_bytes / size, [&](std::size_t tile, std::size_t first, unsigned count) {
        block.each([&](unsigned thread) {
          map_share(
              task.change, thread, block.threads, count,
              [&](std::size_t n) {
                return load_element(locate(task.array, first + n), task.array.item_bytes);
              },
              [&](std::size_t n, std::uint64_t bits) {
                store_element(shared + (n * size), size, bits);
              });
        });
        copy_cells(block, task.staged + (tile * tile_bytes), shared, std::size_t{count} * size);
      });
}

/// Like `write_array`, but each tile is a packed block, and `shared` has `packed_block_bytes`.
template <class Block>
HEADRACE_PORTABLE void unpack_elements(const element_task& task, const Block& block,
                                       std::uintptr_t shared) {
  const auto size = static_cast<unsigned>(size_of(task.change.from));
  const std::uintptr_t rows = shared + packed_row_bytes;
  for_each_tile(
      task, block, packed_value_bytes / size,
      [&](std::size_t tile, std::size_t first, unsigned count) {
        const std::uintptr_t staged = task.staged + (tile * packed_block_bytes);
        copy_cells(block, shared, staged, link_line_bytes);
        // An abandoned copy may leave garbage in staging memory, so clamp the width.
        auto header = load<packed_header>(shared);
        header.width = std::min(header.width, 8 * size);
        const std::size_t bytes =
            (1 + packed_rows(std::size_t{count} * size, size, header.width)) * packed_row_bytes;
        if (bytes > link_line_bytes) {
          copy_cells(block, shared + link_line_bytes, staged + link_line_bytes,
                     bytes - link_line_bytes);
        }
        block.each([&](unsigned thread) {
          if (!task.change.changes_bits()) {
            // The usual case has its own, faster loops: the link idles while the last block runs.
            with_word(size, [&](auto word) {
              for (unsigned n = thread; n < count; n += block.threads) {
                store(locate(task.array, first + n), unpack<decltype(word)>(header, rows, n));
              }
            });
            return;
          }
          map_share(
              task.change, thread, block.threads, count,
              [&](unsigned n) {
                return with_word(size, [&](auto word) -> std::uint64_t {
                  return unpack<decltype(word)>(header, rows, n);
                });
              },
              [&](std::size_t n, std::uint64_t bits) {
                store_element(locate(task.array, first + n), task.array.item_bytes, bits);
              });
        });
      });
}

}  // namespace headrace::detail

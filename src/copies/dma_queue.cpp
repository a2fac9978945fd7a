#include "copies/dma_queue.hpp"

#include <optional>
#include <utility>

namespace headrace::detail {
namespace {

strided_run one_row(const void* data, std::size_t bytes) {
  return {.data = static_cast<std::byte*>(const_cast<void*>(data)), .item_bytes = bytes};
}

/// Returns `rows` with a further row at `next`, if a 2D copy can cover that. `memory` is updated to
/// describe the rows.
std::optional<strided_run> with_row(strided_run rows, const void* next, memory_class& memory) {
  const extent last = addresses(rows.item(rows.items - 1), rows.item_bytes);
  const extent added = addresses(next, rows.item_bytes);
  const auto stride = static_cast<std::int64_t>(added.offset - last.offset);
  if (added.offset < last.end() || (rows.items > 1 && stride != rows.stride)) return {};
  if (!memory.neighbourhood.contains(last)) memory = classify("piece", rows.data, rows.item_bytes);
  if (!memory.neighbourhood.contains(last) || !memory.neighbourhood.contains(added)) return {};
  rows.stride = stride;
  ++rows.items;
  return rows;
}

}  // namespace

void dma_queue::add(const piece& next) {
  if (try_append(next)) return;
  flush();
  dst_ = one_row(next.dst, next.bytes);
  src_ = one_row(next.src, next.bytes);
}

bool dma_queue::try_append(const piece& next) {
  if (dst_.items == 0 || next.bytes != dst_.item_bytes) return false;
  const auto dst = with_row(dst_, next.dst, dst_memory_);
  const auto src = dst ? with_row(src_, next.src, src_memory_) : std::nullopt;
  if (!dst || !src) return false;
  // Within a GPU, a 2D copy needs a kernel. It may use pageable memory after the call returns.
  using enum memory_kind;
  const std::pair kinds(dst_memory_.kind, src_memory_.kind);
  if (kinds != std::pair(device, pinned) && kinds != std::pair(pinned, device)) return false;
  dst_ = *dst;
  src_ = *src;
  return true;
}

void dma_queue::flush() {
  if (dst_.items == 1) the_driver().copy(dst_.data, src_.data, dst_.item_bytes, stream_);
  if (dst_.items > 1) the_driver().copy_rows(dst_, src_, stream_);
  dst_.items = src_.items = 0;
}

}  // namespace headrace::detail

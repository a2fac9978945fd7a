#pragma once

#include <cstdint>

#include "copies/dma_queue.hpp"
#include "engine/counters.hpp"
#include "kernels/kernel_set.hpp"
#include "plan/route.hpp"
#include "ring/side.hpp"

namespace headrace::detail {

/// Collects pieces that all go in one direction, and queues them in any order. Short ones share a
/// kernel if there is one and they are worth a launch. The others go to the copy engine, but never
/// by cuMemcpyBatchAsync: docs/development/tuning.md says why.
class piece_queue {
 public:
  /// For pieces whose host side is pinned memory that kernels use at the same address.
  piece_queue(direction dir, const kernel_set* kernels, counters& counts, stream_handle stream);
  /// For pieces whose host side is in `staged` or after it. If that memory is not pinned, each
  /// piece goes to the driver at once.
  piece_queue(direction dir, staged_at staged, const kernel_set* kernels, counters& counts,
              stream_handle stream);

  /// `run_bytes` is the length of the contiguous GPU range that the piece is cut from.
  void add(const piece& next, std::size_t run_bytes) {
    if (!pinned_ || suits_copy_engine(run_bytes)) {
      the_driver().copy(next.dst, next.src, next.bytes, stream_);
    } else if (kernels_ == nullptr) {
      without_kernel_.add(next);
    } else {
      add_short(next);
    }
  }

  /// Call it after the last piece.
  void flush();

 private:
  void add_short(const piece& next) {
    const segment_entry entry{.dst = reinterpret_cast<std::uintptr_t>(next.dst) + dst_offset_,
                              .src = reinterpret_cast<std::uintptr_t>(next.src) + src_offset_,
                              .bytes = static_cast<std::uint32_t>(next.bytes),
                              .first_unit = list_.units};
    list_.units +=
        (line_offset(entry, list_.writes_host) + entry.bytes + unit_bytes - 1) / unit_bytes;
    list_.bytes += entry.bytes;
    list_.entries[list_.count++] = entry;
    if (list_.count == list_.entries.size()) flush();
  }

  // Added to a piece's addresses, these give the addresses that a kernel uses.
  std::uintptr_t dst_offset_ = 0;
  std::uintptr_t src_offset_ = 0;
  bool pinned_ = true;
  const kernel_set* kernels_;
  counters& counts_;
  stream_handle stream_;
  dma_queue without_kernel_;
  longest_segment_list list_;
};

}  // namespace headrace::detail

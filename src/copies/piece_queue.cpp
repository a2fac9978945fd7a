#include "copies/piece_queue.hpp"

#include <vector>

namespace headrace::detail {

piece_queue::piece_queue(direction dir, const kernel_set* kernels, counters& counts,
                         stream_handle stream)
    : kernels_(kernels), counts_(counts), stream_(stream) {
  list_.writes_host = dir == direction::download;
}

piece_queue::piece_queue(direction dir, staged_at staged, const kernel_set* kernels,
                         counters& counts, stream_handle stream)
    : piece_queue(dir, kernels, counts, stream) {
  pinned_ = staged.on_device != nullptr;
  std::uintptr_t& staged_offset = dir == direction::upload ? src_offset_ : dst_offset_;
  // The difference may wrap around, and is unused if the memory is not pinned.
  staged_offset = addresses(staged.on_device, 0).offset - addresses(staged.on_host, 0).offset;
}

void piece_queue::flush() {
  flush_short();
  // One cuMemcpyBatchAsync leaves shorter gaps on the link than a loop of copies.
  if (!long_pieces_.empty()) the_driver().copy_pieces(long_pieces_, stream_);
  long_pieces_.clear();
}

void piece_queue::flush_short() {
  if (kernels_ != nullptr && worth_a_kernel(list_.count)) {
    kernels_->copy(list_, stream_);
    counts_.kernel_bytes += list_.bytes;
  } else if (list_.count != 0) {
    // No kernel will move these pieces, so give the driver their host addresses.
    std::vector<piece> pieces;
    pieces.reserve(list_.count);
    for (const segment_entry& entry : std::span(list_.entries).first(list_.count)) {
      pieces.push_back({.dst = reinterpret_cast<void*>(entry.dst - dst_offset_),
                        .src = reinterpret_cast<const void*>(entry.src - src_offset_),
                        .bytes = entry.bytes});
    }
    the_driver().copy_pieces(pieces, stream_);
  }
  list_.count = 0;
  list_.units = 0;
  list_.bytes = 0;
}

}  // namespace headrace::detail

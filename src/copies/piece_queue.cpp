#include "copies/piece_queue.hpp"

namespace headrace::detail {

piece_queue::piece_queue(direction dir, const kernel_set* kernels, counters& counts,
                         stream_handle stream)
    : kernels_(kernels), counts_(counts), stream_(stream), without_kernel_(stream) {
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
  without_kernel_.flush();
  if (worth_a_kernel(list_.count)) {
    kernels_->copy(list_, stream_);
    counts_.kernel_bytes += list_.bytes;
  } else {
    // No kernel will move these pieces, so give the driver their host addresses.
    for (const segment_entry& entry : std::span(list_.entries).first(list_.count)) {
      the_driver().copy(reinterpret_cast<void*>(entry.dst - dst_offset_),
                        reinterpret_cast<const void*>(entry.src - src_offset_), entry.bytes,
                        stream_);
    }
  }
  list_.count = 0;
  list_.units = 0;
  list_.bytes = 0;
}

}  // namespace headrace::detail

#pragma once

#include <headrace/batch.hpp>

#include "base/cursors.hpp"
#include "memory/classify.hpp"

namespace headrace::detail {

/// Gives pieces to the copy engine, in few calls. Between pinned and GPU memory, successive pieces
/// of one size share a 2D copy while both addresses rise in constant steps within one allocation.
class dma_queue {
 public:
  explicit dma_queue(stream_handle stream) noexcept : stream_(stream) {}

  void add(const piece& next);
  /// Call it after the last piece.
  void flush();

 private:
  bool try_append(const piece& next);

  stream_handle stream_;
  // The pieces that have yet to be queued.
  strided_run dst_{.items = 0};
  strided_run src_{.items = 0};
  // The driver's latest answer about each side.
  memory_class dst_memory_{};
  memory_class src_memory_{};
};

}  // namespace headrace::detail

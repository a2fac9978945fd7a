/// The soak's own work on either device, which goes around Headrace's copies.
#pragma once

#include "soak/world.hpp"
#include "support/kernels.hpp"

/// Queues a `row_task`, unless the process is leaving.
void queue_rows(const world& all, const row_task& task, hr::stream_ref stream);

/// Queues `dst = ~src`, which may be the same. It can be captured.
inline void queue_flip(const world& all, std::span<std::byte> dst, byte_view src,
                       hr::stream_ref stream) {
  queue_rows(all,
             {.dst = dst.data(),
              .src = src.data(),
              .bytes = dst.size(),
              .row_bytes = dst.size(),
              .row_stride = dst.size()},
             stream);
}

/// Sorts items with a regrouper on a real GPU, and returns the bytes that crossed the link.
std::size_t regroup_trip(world& all, dice& choose, hr::stream_ref stream);

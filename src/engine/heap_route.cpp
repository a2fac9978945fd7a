#include "engine/heap_route.hpp"

#include <algorithm>
#include <memory>

#include "engine/ordering.hpp"

namespace headrace::detail {

void copy_through_heap(const side_pair& sides, direction dir, stream_handle stream,
                       bool driver_copies_in_place) {
  driver& device = the_driver();
  const std::size_t bytes = sides.host->traits().bytes;
  const std::size_t room = std::min(bytes, 1 * MiB);
  const auto buffer = std::make_unique_for_overwrite<std::byte[]>(room);  // NOLINT(*-c-arrays)
  const auto move_on_host = [&](extent range) {
    if (const auto error = sides.host->move(range, buffer.get(), store_to::private_cache)) {
      sides.host->fail_with(error);
    }
  };
  draining_on_error(stream, [&] {
    for (std::size_t offset = 0; offset < bytes;) {
      // A long run skips the buffer, unless it is pinned: the driver refuses a range that starts in
      // pinned memory and leaves it.
      if (const std::span run = sides.host->unchanged_at(offset);
          run.size() > small_copy_bytes &&
          device.describe(run.data()).kind == memory_kind::pageable) {
        sides.device->enqueue({.offset = offset, .size = run.size()}, {.on_host = run.data()},
                              stream);
        offset += run.size();
        continue;
      }
      const extent range{.offset = offset, .size = std::min(room, bytes - offset)};
      if (dir == direction::upload) move_on_host(range);
      sides.device->enqueue(range, {.on_host = buffer.get()}, stream);
      if (driver_copies_in_place) device.synchronize(stream);  // Before the buffer is used again.
      if (dir == direction::download) move_on_host(range);
      offset = range.end();
    }
    if (driver_copies_in_place) device.synchronize(stream);
  });
}

}  // namespace headrace::detail

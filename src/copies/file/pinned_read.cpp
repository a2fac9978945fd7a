#include "copies/file/pinned_read.hpp"

#include <algorithm>
#include <memory>
#include <vector>

#include "copies/array/array_parts.hpp"
#include "copies/direct_part.hpp"
#include "engine/ordering.hpp"
#include "memory/pinned_block.hpp"

namespace headrace::detail {
namespace {

constexpr int most_pinning_threads = 2;
/// The GPU copies one window while the thread pins the next.
constexpr std::size_t pinned_window_bytes = 16 * MiB;

/// Whether the copy reads most of its range of the file, in order and unchanged.
bool is_plain_read(const file_copy& copy) {
  std::size_t end = 0;
  std::size_t bytes = 0;
  for (const checked_pair& each : copy.pairs) {
    const extent next = each.copy.host.span;
    if (next.offset < end || !is_plain(each.copy, plan_array(each.copy, false))) return false;
    end = next.end();
    bytes += next.size;
  }
  return 2 * bytes >= copy.range.size && independent_prefix(copy.pairs).size() == copy.pairs.size();
}

bool is_cached(const file_copy& copy) {
  for (std::size_t offset = copy.range.offset; offset < copy.range.end();
       offset += pinned_window_bytes / 4) {
    if (copy.direct->is_cold(offset)) return false;
  }
  return true;
}

/// The copies out of a window that is mapped at `mapped`. Drops the pairs that end in the window.
std::shared_ptr<direct_pieces> take_pieces(std::span<const checked_pair>& pairs, extent window,
                                           const std::byte* mapped, bool by_kernel) {
  const auto pieces = std::make_shared<direct_pieces>();
  for (; !pairs.empty() && pairs.front().copy.host.span.offset < window.end();
       pairs = pairs.subspan(1)) {
    const checked_pair& pair = pairs.front();
    const extent stored = pair.copy.host.span;
    const std::size_t begin = std::max(stored.offset, window.offset);
    const piece next{
        .dst = reinterpret_cast<void*>(pair.copy.device.span.offset + begin - stored.offset),
        .src = mapped + (begin - window.offset),
        .bytes = std::min(stored.end(), window.end()) - begin};
    const bool is_short =
        by_kernel && pair.device_memory.kernels_reach && !suits_copy_engine(next.bytes);
    (is_short ? pieces->short_pieces : pieces->by_driver).push_back(next);
    pieces->bytes += next.bytes;
    if (stored.end() > window.end()) break;
  }
  return pieces;
}

}  // namespace

bool try_read_by_pinning(const file_copy& copy, engine_core& engine, request ready,
                         const context_scope& scope) {
  const engine_settings& settings = engine.settings();
  // The windows that are pinned at one time stay within half of the engine's budget.
  const std::size_t most_windows = settings.flow_pinned_limit() / pinned_window_bytes;
  if (copy.dir != direction::upload || ready.order == ordering::in_stream ||
      settings.threads > most_pinning_threads || !settings.info.pins_files || most_windows == 0) {
    return false;
  }
  const open_file& file = *copy.file;
  const extent range = copy.range;
  if (range.size < 4 * pinned_window_bytes || !is_plain_read(copy) || !is_cached(copy)) {
    return false;
  }
  stream_order(ready, scope)
      .await_host_memory({.offset = file.address() + range.offset, .size = range.size}, true);

  // The GPU may still be using the windows when `submit` returns, as within a pipeline.
  ready.order = ordering::in_stream;
  ready.within_flow = true;
  std::vector<pinned_file_range> windows;
  std::vector<std::unique_ptr<transfer_state>> copies;  // Destroying one waits for it.
  const auto release = [&] {
    for (const auto& each : copies) each->wait();
    copies.clear();
    windows.clear();
  };
  std::span<const checked_pair> rest = copy.pairs;
  for (std::size_t offset = range.offset - (range.offset % pinned_window_bytes);
       offset < range.end(); offset += pinned_window_bytes) {
    if (windows.size() == most_windows) release();
    const extent window{.offset = offset,
                        .size = std::min(pinned_window_bytes, range.end() - offset)};
    const pinned_file_range& next =
        windows.emplace_back(try_pin_file(file.handle(), window, scope));
    // If the file has shrunk or the GPU has failed, the other way of reading will say so.
    if (!next.pin.registration) return false;
    const auto pieces = take_pieces(rest, {.offset = file.address() + offset, .size = window.size},
                                    next.mapping.get(), next.pin.on_device == next.mapping.get());
    const part whole = make_direct_part(direction::upload, pieces, {}, true);
    ready.parts = {&whole, 1};
    copies.push_back(engine.submit(ready));
  }
  release();
  // A pinned page outlives a truncation, but the part of it beyond the new end is zeroed.
  return file.size() >= range.end();
}

}  // namespace headrace::detail

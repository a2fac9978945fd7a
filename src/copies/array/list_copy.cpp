/// The public functions that copy a list of arrays.
#include <algorithm>
#include <memory>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

#include <headrace/array_copy.hpp>

#include "copies/array/array_parts.hpp"
#include "copies/array/frame_stack.hpp"
#include "copies/copy_call.hpp"

namespace headrace {
namespace detail {
namespace {

checked_array as_bytes(const checked_array& dense) {
  return check_view(dense.name, {dense.lowest(), dtype::u8, {dense.span.size}});
}

/// Empty if the arrays have no elements.
std::optional<checked_pair> check_pair(const view_pair& given, const copy_options& options,
                                       pointer_cache* cache) {
  const checked_array dst = check_view("dst", given.dst);
  const checked_array src = check_view("src", given.src);
  check_equal_shapes(dst, src);
  check_writable(given.dst, dst);
  check_types(dst, src, options);
  if (dst.span.size == 0) return {};
  checked_pair pair = locate_pair(dst, src, options, cache);
  if (pair.host_memory.on_gpu()) {
    fail(errc::invalid_argument, "both arrays are GPU memory; copy them in a call of their own");
  }
  if (!is_aligned(pair.copy.device) && is_plain(pair.copy, plan_array(pair.copy, false))) {
    pair.copy.host = as_bytes(pair.copy.host);  // As in a plain copy, any address will do.
    pair.copy.device = as_bytes(pair.copy.device);
  }
  check_for_staging(pair);
  return pair;
}

void check_membership(const checked_pair& pair, direction dir, int gpu) {
  if (pair.copy.dir != dir) {
    fail(errc::invalid_argument,
         "the list has both uploads and downloads; make one call for each direction");
  }
  if (!pair.device_memory.belongs_to(gpu)) {
    fail(errc::invalid_argument, "the memory is on GPU ", pair.device_memory.gpu,
         ", but the list is for GPU ", gpu, "; make one list for each GPU");
  }
}

struct checked_list {
  std::vector<checked_pair> pairs{};  ///< One gather, if the list is a stack of frames.
  std::vector<extent> host_spans{};
  bool guessed = false;  ///< Pinned host memory may have been taken for pageable.
};

/// Checks the pairs that have elements. Needs the context entered.
checked_list check_list(std::span<const view_pair> given, direction dir, int gpu,
                        const copy_options& options) {
  using enum pointer_cache::pageable_reach;
  checked_list list{.guessed = given.size() > pointer_cache::most_exact_items};
  pointer_cache cache(2 * given.size(), list.guessed ? mapping : range);

  // Passes each checked pair to `keep`, until that returns false. Returns whether it kept all.
  const auto check_each = [&](const auto& keep) {
    list.host_spans.clear();
    std::size_t index = 0;
    return naming_item("pair", index, [&] {
      for (; index < given.size(); ++index) {
        const std::optional<checked_pair> next = check_pair(given[index], options, &cache);
        if (!next) continue;
        check_membership(*next, dir, gpu);
        list.host_spans.push_back(next->copy.host.span);
        if (!keep(*next)) return false;
      }
      return true;
    });
  };

  frame_stack stack;
  const bool is_stack = check_each([&](const checked_pair& next) { return stack.add(next); });
  if (const auto gather = is_stack ? stack.finish() : std::nullopt) {
    list.pairs.push_back(*gather);
    return list;
  }
  list.pairs.reserve(given.size());
  check_each([&](const checked_pair& next) {
    list.pairs.push_back(next);
    return true;
  });
  return list;
}

/// The host memory of several arrays. The gaps within each count as used.
host_ranges ranges_of(std::span<const extent> spans) {
  const auto kept = std::make_shared<const std::vector<extent>>(spans.begin(), spans.end());
  return {.span = std::accumulate(spans.begin(), spans.end(), extent{}, enclosing),
          .exact = [kept] { return *kept; }};
}

/// The engine sends parts in order. A pair that may overlap an earlier one starts a new part, so
/// the later pair's values remain.
std::vector<part> make_parts(const checked_list& list, bool kernels) {
  std::vector<part> parts;
  std::span<const extent> spans = list.host_spans;
  for (std::span<const checked_pair> rest = list.pairs; !rest.empty();) {
    const std::span group = independent_prefix(rest);
    // A stack of frames is a single gather, which stands for all the arrays.
    const std::size_t arrays = group.front().copy.by_row ? spans.size() : group.size();
    append_array_parts(group,
                       arrays == 1 ? host_ranges_of(group.front()) : ranges_of(spans.first(arrays)),
                       kernels, parts);
    rest = rest.subspan(group.size());
    spans = spans.subspan(arrays);
  }
  return parts;
}

transfer submit_list(const copy_call& call, std::span<const view_pair> given,
                     const copy_options& options) {
  // The first pair that has elements decides on the GPU and the direction.
  std::optional<checked_pair> first;
  for (std::size_t index = 0; index < given.size() && !first; ++index) {
    first = naming_item("pair", index, [&] { return check_pair(given[index], options, nullptr); });
  }
  if (!first) return {};
  const int gpu = choose_gpu(first->device_memory, first->host_memory, call.engine_gpu());
  request ready = call.request_on(gpu);
  const context_scope scope(ready.ctx);

  const checked_list list = check_list(given, first->copy.dir, gpu, options);
  std::vector<part> parts = make_parts(list, options.kernels);
  // The engine calls `find_pinned` before it sends any part, so one part can search the whole list.
  const auto staged =
      std::ranges::find(parts, false, [](auto& each) { return each.info.in_place; });
  if (list.guessed && staged != parts.end()) {
    staged->find_pinned = [&](const auto& give_up) {
      return any_starts_pinned(list.host_spans, give_up);
    };
  }
  ready.managed = std::ranges::any_of(list.pairs, [](const checked_pair& each) {
    return each.device_memory.kind == memory_kind::managed;
  });
  return call.submit(gpu, ready, parts);
}

transfer copy_list(const copy_call& call, std::span<const view_pair> given,
                   const copy_options& options) {
  return call.run(0, [&] { return submit_list(call, given, options); });
}

}  // namespace
}  // namespace detail

using namespace detail;

void copy(std::span<const view_pair> pairs, stream_ref stream, const copy_options& options) {
  copy_list(blocking_call("copy", stream), pairs, options);
}

transfer copy_async(std::span<const view_pair> pairs, stream_ref stream,
                    const copy_options& options) {
  return copy_list(async_call("copy_async", stream), pairs, options);
}

void engine::copy(std::span<const view_pair> pairs, stream_ref stream,
                  const copy_options& options) {
  copy_list(blocking_call("copy", stream, this), pairs, options);
}

transfer engine::copy_async(std::span<const view_pair> pairs, stream_ref stream,
                            const copy_options& options) {
  return copy_list(async_call("copy_async", stream, this), pairs, options);
}

}  // namespace headrace

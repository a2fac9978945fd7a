/// The public functions that copy a batch, and the parts that a batch becomes.
#include <algorithm>
#include <functional>
#include <vector>

#include <headrace/batch.hpp>

#include "copies/batch/batch_sides.hpp"
#include "copies/batch/checked_batch.hpp"
#include "copies/direct_part.hpp"
#include "memory/pointer_cache.hpp"

namespace headrace {
namespace detail {
namespace {

std::vector<extent> ranges_of(const std::vector<run>& runs) {
  std::vector<extent> ranges(runs.size());
  for (std::size_t n = 0; n < runs.size(); ++n) {
    ranges[n] = addresses(runs[n].data, runs[n].end - (n == 0 ? 0 : runs[n - 1].end));
  }
  return ranges;
}

bool any_source_pinned(std::span<const piece> pieces, const std::function<bool()>& give_up) {
  return any_starts_pinned(pieces, give_up,
                           [](const piece& each) { return addresses(each.src, each.bytes); });
}

part make_staged_part(direction dir, const std::shared_ptr<const staged_runs>& runs, bool kernels) {
  const std::size_t mean_run = runs->bytes() / std::max(runs->host.size(), runs->device.size());
  return {.info = {.dir = dir,
                   .work = runs->bytes() + ((runs->device.size() - 1) * driver_call_work),
                   .long_runs = suits_copy_engine(mean_run)},
          .host = {.span = runs->host_span, .exact = [runs] { return ranges_of(runs->host); }},
          .wants_kernels = kernels && runs->wants_kernel,
          .make_sides = std::bind_front(make_batch_sides, dir, runs)};
}

/// A batch has up to four parts: in each direction, the direct pieces and the staged ones. `pieces`
/// is needed only if the batch was `guessed`.
transfer submit_batch(const copy_call& call, const std::shared_ptr<const checked_batch>& batch,
                      std::span<const piece> pieces, const batch_options& options) {
  request ready = call.request_on(batch->gpu);
  ready.managed = batch->managed;
  const bool kernels =
      options.kernels && batch->kernels_reach && lasting_context(ready.ctx).id == batch->ctx.id;
  const batch_routes& routes = batch->routes;

  std::vector<part> parts;
  if (routes.to_gpu.bytes != 0) {
    parts.push_back(make_direct_part(direction::upload, {batch, &routes.to_gpu},
                                     batch->direct_host_reads, kernels));
  }
  if (routes.to_host.bytes != 0) {
    parts.push_back(make_direct_part(direction::download, {batch, &routes.to_host},
                                     batch->direct_host_writes, kernels));
  }
  if (routes.uploads.bytes() != 0) {
    parts.push_back(make_staged_part(direction::upload, {batch, &routes.uploads}, kernels));
    parts.back().pinned = batch->stages_pinned;
    if (batch->guessed) parts.back().find_pinned = std::bind_front(any_source_pinned, pieces);
  }
  if (routes.downloads.bytes() != 0) {
    parts.push_back(make_staged_part(direction::download, {batch, &routes.downloads}, kernels));
  }
  return call.submit(batch->gpu, ready, parts);
}

transfer copy_batch(const copy_call& call, std::span<const piece> pieces,
                    const batch_options& options) {
  return call.run(0, [&] {
    const auto batch = check_batch(pieces, call, {.once = true, .kernels = options.kernels});
    return batch ? submit_batch(call, batch, pieces, options) : transfer();
  });
}

transfer copy_batch(const copy_call& call, const batch_plan& plan, const batch_options& options) {
  return call.run(0, [&] {
    const std::shared_ptr<const checked_batch>& batch = checked_batch::of(plan);
    if (!batch) return transfer();
    if (const int gpu = call.engine_gpu().value_or(batch->gpu); gpu != batch->gpu) {
      fail(errc::invalid_argument, "the plan is for GPU ", batch->gpu,
           ", but this engine serves GPU ", gpu, "; use an engine for that GPU");
    }
    if (!the_driver().alive(batch->ctx)) {
      fail(errc::invalid_state, "GPU ", batch->gpu,
           " was reset since the plan was made, and its memory is gone; make a new plan");
    }
    return submit_batch(call, batch, {}, options);
  });
}

}  // namespace
}  // namespace detail

using namespace detail;

// The pieces are sorted as if without kernels, since a later copy of the plan may forbid them.
batch_plan::batch_plan(std::span<const piece> pieces)
    : checked_(api_call("batch_plan", 0, [pieces] {
        return check_batch(pieces, {}, {.once = false, .kernels = false});
      })) {}

void copy(std::span<const piece> pieces, stream_ref stream, const batch_options& options) {
  copy_batch(blocking_call("copy", stream), pieces, options);
}

transfer copy_async(std::span<const piece> pieces, stream_ref stream,
                    const batch_options& options) {
  return copy_batch(async_call("copy_async", stream), pieces, options);
}

void engine::copy(std::span<const piece> pieces, stream_ref stream, const batch_options& options) {
  copy_batch(blocking_call("copy", stream, this), pieces, options);
}

transfer engine::copy_async(std::span<const piece> pieces, stream_ref stream,
                            const batch_options& options) {
  return copy_batch(async_call("copy_async", stream, this), pieces, options);
}

void copy(const batch_plan& plan, stream_ref stream, const batch_options& options) {
  copy_batch(blocking_call("copy", stream), plan, options);
}

transfer copy_async(const batch_plan& plan, stream_ref stream, const batch_options& options) {
  return copy_batch(async_call("copy_async", stream), plan, options);
}

void engine::copy(const batch_plan& plan, stream_ref stream, const batch_options& options) {
  copy_batch(blocking_call("copy", stream, this), plan, options);
}

transfer engine::copy_async(const batch_plan& plan, stream_ref stream,
                            const batch_options& options) {
  return copy_batch(async_call("copy_async", stream, this), plan, options);
}

}  // namespace headrace

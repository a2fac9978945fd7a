#include "preload/divert.hpp"

#include <pthread.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>

#include "common/injected.hpp"
#include "common/shared_page.hpp"
#include "preload/loader.hpp"
#include "preload/stats.hpp"
#include "preload/symbols.hpp"

namespace preload {
namespace {

/// The driver stages this many bytes of a pageable upload at once. So an asynchronous upload of up
/// to this size returns even while its stream is stalled, and one that is a byte larger blocks.
constexpr std::size_t driver_staging_bytes = std::size_t{2} << 20U;

/// The driver stages batch pieces of up to this size too. A batch of longer ones may return at
/// once.
constexpr std::size_t staged_piece_bytes = std::size_t{32} << 10U;
/// A batch blocks once its staged pieces add up to this size.
constexpr std::size_t blocking_batch_bytes = std::size_t{8} << 20U;

/// The engine's own copies come through the hooks too, and must not be diverted again.
constinit thread_local bool in_engine = false;

copy_stats& shared_stats() {
  static constinit std::atomic<copy_stats*> shared{nullptr};
  static constinit copy_stats unshared{.magic = 0};
  return *find_once(shared, [] {
    // NOLINTNEXTLINE(concurrency-mt-unsafe): as safe as the driver's own reading of variables
    auto* const page = tools::attach_page<copy_stats>(std::getenv(stats_variable));
    return page != nullptr ? page : &unshared;
  });
}

void count(copy_outcome which, std::size_t bytes, std::uint64_t nanoseconds = 0) {
  copy_stats::row& row = shared_stats()[which];
  row.copies.fetch_add(1, std::memory_order_relaxed);
  row.bytes.fetch_add(bytes, std::memory_order_relaxed);
  if (nanoseconds != 0) row.nanoseconds.fetch_add(nanoseconds, std::memory_order_relaxed);
}

void record_failure(const char* reason) {
  copy_stats& counts = shared_stats();
  if (counts.has_failure.exchange(true)) return;
  std::snprintf(counts.first_failure.data(), counts.first_failure.size(), "%s", reason);
}

/// Returns whether the memory's GPU and the stream both belong to the current context. Otherwise
/// the engine and the driver could disagree about a default stream: the engine takes that of the
/// memory's GPU, and the driver that of the current one.
bool uses_current_context(const loaded_functions& cu, CUstream stream, int gpu) {
  CUdevice current_gpu = 0;
  CUcontext current = nullptr;
  CUcontext of_stream = nullptr;
  return cu.CtxGetDevice(&current_gpu) == CUDA_SUCCESS && current_gpu == gpu &&
         cu.CtxGetCurrent(&current) == CUDA_SUCCESS &&
         cu.StreamGetCtx(stream, &of_stream) == CUDA_SUCCESS && of_stream == current;
}

bool is_for_engine(copy_outcome outcome) {
  return outcome == copy_outcome::uploaded || outcome == copy_outcome::downloaded;
}

struct located_region {
  copy_outcome outcome;
  int gpu = -1;
  bool operator==(const located_region&) const = default;
};

/// The driver finds a side's allocation from the address that the program passed, and refuses
/// offsets that lead out of that allocation.
bool offset_leaves_allocation(const loaded_functions& cu, const region::side& side) {
  const auto allocation_of = [&cu](CUdeviceptr address) {
    CUpointer_attribute name = CU_POINTER_ATTRIBUTE_RANGE_START_ADDR;
    CUdeviceptr start = 0;  // Stays 0 for pageable memory.
    void* value = &start;
    cu.PointerGetAttributes(1, &name, &value, address);
    return start;
  };
  return side.offset != 0 && allocation_of(side.data - side.offset) != allocation_of(side.data);
}

located_region locate(const loaded_functions& cu, const region& box) {
  tools::pointer_info dst;
  tools::pointer_info src;
  if (box.dst.data == 0 || box.src.data == 0 || offset_leaves_allocation(cu, box.dst) ||
      offset_leaves_allocation(cu, box.src) ||
      !tools::query_pointer(cu.PointerGetAttributes, box.dst.data, dst) ||
      !tools::query_pointer(cu.PointerGetAttributes, box.src.data, src)) {
    return {.outcome = copy_outcome::unusual};
  }
  if (dst.managed != 0 || src.managed != 0) return {.outcome = copy_outcome::managed};
  const bool upload = dst.type == CU_MEMORYTYPE_DEVICE;
  if (upload == (src.type == CU_MEMORYTYPE_DEVICE)) return {.outcome = copy_outcome::same_side};
  if ((upload ? src : dst).type != 0) return {.outcome = copy_outcome::pinned};
  return {.outcome = upload ? copy_outcome::uploaded : copy_outcome::downloaded,
          .gpu = (upload ? dst : src).gpu};
}

/// Without kernels, the engine may need a DMA for each piece of a batch, and for each slice that
/// does not continue the rows of the one before on the GPU. The driver does better with thin
/// slices, and with the short pieces of an upload.
bool has_short_pieces(const copy_call& call, bool upload) {
  constexpr std::size_t slice_cost_bytes = std::size_t{32} << 10U;
  const std::size_t piece_cost_bytes = upload ? std::size_t{16} << 10U : 0;
  std::size_t cost = 0;
  for (std::size_t nth = 0; nth < call.regions.count && cost <= call.bytes; ++nth) {
    const region each = call.regions[nth];
    const region::side on_gpu = upload ? each.dst : each.src;
    const bool is_one_slice = each.height == 1 || on_gpu.slice_pitch == on_gpu.pitch * each.height;
    cost += piece_cost_bytes + (is_one_slice ? 0 : (each.depth - 1) * slice_cost_bytes);
  }
  return cost > call.bytes;
}

/// Returns `uploaded` or `downloaded` if the engine should get the copy, or else the reason why
/// not. A batch that starts with a piece for the driver is not examined further.
copy_outcome classify_copy(const loaded_functions& cu, const copy_call& call) {
  const located_region first = locate(cu, call.regions[0]);
  if (!is_for_engine(first.outcome)) return first.outcome;
  const bool upload = first.outcome == copy_outcome::uploaded;
  if (call.declared == (upload ? direction::download : direction::upload) ||
      (call.is_batch && call.stream == CU_STREAM_LEGACY)) {
    return copy_outcome::unusual;
  }
  if (has_short_pieces(call, upload)) return copy_outcome::short_pieces;
  for (std::size_t nth = 1; nth < call.regions.count; ++nth) {
    if (locate(cu, call.regions[nth]) != first) return copy_outcome::mixed;
  }

  CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
  if (!uses_current_context(cu, call.stream, first.gpu)) {
    return copy_outcome::other_context;
  }
  if (cu.StreamIsCapturing(call.stream, &capture) != CUDA_SUCCESS ||
      capture != CU_STREAM_CAPTURE_STATUS_NONE) {
    return copy_outcome::captured;
  }
  return first.outcome;
}

/// Whether the driver would wait for the stream's earlier work before it returns.
bool driver_would_block(const copy_call& call, copy_outcome way) {
  if (!call.is_batch) {
    return !call.async || way == copy_outcome::downloaded || call.bytes > driver_staging_bytes;
  }
  std::size_t staged = 0;
  for (std::size_t nth = 0; nth < call.regions.count; ++nth) {
    const region each = call.regions[nth];
    if (each.is_one_row() && each.width <= staged_piece_bytes) staged += each.width;
  }
  return staged >= blocking_batch_bytes;
}

/// Where the driver would not block, the stream's work may be waiting for the calling thread. So
/// that thread waits only for part of the time that the driver's call would take, as if at 20 GB/s.
std::optional<std::chrono::nanoseconds> patience_for(const copy_call& call, copy_outcome way) {
  if (driver_would_block(call, way)) return {};
  return std::chrono::nanoseconds(call.bytes / 20);
}

/// Returns `way` if the engine has staged the copy, or else the reason why not.
copy_outcome give_to_engine(const loaded_functions& cu, const copy_call& call, copy_outcome way,
                            engine_job& job) {
  // Unless it can stage them, the engine is slower than the driver with rows and with batches.
  static constinit std::atomic<CUcontext> context_without_staging{nullptr};
  CUcontext current = nullptr;
  cu.CtxGetCurrent(&current);
  const bool is_plain = call.regions.count == 1 && call.regions[0].is_one_row();
  if (!is_plain && current == context_without_staging) return copy_outcome::declined;

  // Create a stream for each copy. A cached one could be destroyed with its context, unnoticed.
  if (cu.StreamCreate(&job.side_stream, CU_STREAM_NON_BLOCKING) != CUDA_SUCCESS) {
    record_failure("no stream could be created");
    return copy_outcome::failed;
  }
  job.patience = patience_for(call, way);
  cu.copy(&job, record_failure);
  cu.StreamDestroy(job.side_stream);
  if (job.busy) return copy_outcome::queued;
  if (!job.done) return copy_outcome::failed;
  if (call.failed_index != nullptr) *call.failed_index = SIZE_MAX;
  // The engine stages every large upload that it can, but not every download.
  if (way == copy_outcome::uploaded && !job.staged && !job.lacked_lane) {
    context_without_staging = current;
  }
  return job.staged ? way : copy_outcome::declined;
}

bool divert_large(const copy_call& call) {
  const loaded_functions* const cu = load_functions(record_failure);
  if (cu == nullptr) {
    count(copy_outcome::failed, call.bytes);
    return false;
  }
  // In the default capture mode, the calls below would invalidate another thread's graph capture.
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  const bool relaxed = cu->ThreadExchangeStreamCaptureMode(&mode) == CUDA_SUCCESS;
  copy_outcome outcome = relaxed ? classify_copy(*cu, call) : copy_outcome::unusual;
  engine_job job{.regions = call.regions, .stream = call.stream};
  if (is_for_engine(outcome)) outcome = give_to_engine(*cu, call, outcome, job);
  if (relaxed) cu->ThreadExchangeStreamCaptureMode(&mode);
  count(outcome, call.bytes, job.nanoseconds);
  return job.done;
}

}  // namespace

bool divert(const copy_call& call) noexcept {
  if (in_engine) return false;
  if (call.left || call.bytes < min_diverted_bytes) {
    count(call.left.value_or(copy_outcome::small), call.bytes);
    return false;
  }
  const int errno_before = errno;
  // Disable cancellation, or the workers could go on using the memory of a cancelled thread.
  int cancellation = 0;
  pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
  in_engine = true;
  const bool done = divert_large(call);
  in_engine = false;
  pthread_setcancelstate(cancellation, nullptr);
  errno = errno_before;
  return done;
}

}  // namespace preload

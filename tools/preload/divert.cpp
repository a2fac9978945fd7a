#include "preload/divert.hpp"

#include <cudaTypedefs.h>

#include <array>
#include <cerrno>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "common/shared_page.hpp"
#include "preload/engine.hpp"
#include "preload/symbols.hpp"
#include "preload/tally.hpp"

namespace preload {
namespace {

/// The driver stages this much at once, so it returns from an asynchronous upload of up to this
/// size even while the stream is stalled. For one byte more it waits.
constexpr std::size_t driver_staging_bytes = std::size_t{2} << 20U;

/// The engine's own copies come through the hooks too.
constinit thread_local bool in_engine = false;

tally& the_tally() {
  static constinit std::atomic<tally*> shared{nullptr};
  static constinit tally unread{.magic = 0};
  return *find_once(shared, [] {
    // NOLINTNEXTLINE(concurrency-mt-unsafe): as safe as the driver's own reading of variables
    tally* const page = tools::attach_page<tally>(std::getenv(tally_variable));
    return page != nullptr ? page : &unread;
  });
}

void count(fate which, std::size_t bytes, std::uint64_t nanoseconds = 0) {
  tally::row& row = the_tally()[which];
  row.copies.fetch_add(1, std::memory_order_relaxed);
  row.bytes.fetch_add(bytes, std::memory_order_relaxed);
  if (nanoseconds != 0) row.nanoseconds.fetch_add(nanoseconds, std::memory_order_relaxed);
}

void complain(const char* reason) {
  tally& counts = the_tally();
  if (counts.explained.exchange(true)) return;
  std::snprintf(counts.first_failure.data(), counts.first_failure.size(), "%s", reason);
}

/// Calls a function of the driver, and says whether it succeeded. No two used here have one type.
template <class Function, class... Arguments>
bool ask(const char* name, Arguments... arguments) {
  static constinit std::atomic<Function> kept{nullptr};
  const Function function = find_once(kept, [name] { return next_function(name); });
  return function != nullptr && function(arguments...) == CUDA_SUCCESS;
}

struct memory {
  unsigned type = 0;  ///< 0 for pageable memory.
  unsigned managed = 0;
  int gpu = -1;
};

bool describe(CUdeviceptr address, memory& facts) {
  std::array names{CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED,
                   CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
  std::array<void*, names.size()> values{&facts.type, &facts.managed, &facts.gpu};
  return address != 0 &&
         ask<PFN_cuPointerGetAttributes_v7000>("cuPointerGetAttributes", unsigned{names.size()},
                                               names.data(), values.data(), address);
}

/// The engine would order a default stream on the GPU that holds the memory, and the driver on the
/// current one.
bool at_home(CUstream stream, int gpu) {
  CUdevice current_gpu = 0;
  CUcontext current = nullptr;
  CUcontext of_stream = nullptr;
  return ask<PFN_cuCtxGetDevice_v2000>("cuCtxGetDevice", &current_gpu) && current_gpu == gpu &&
         ask<PFN_cuCtxGetCurrent_v4000>("cuCtxGetCurrent", &current) &&
         ask<PFN_cuStreamGetCtx_v9020>("cuStreamGetCtx", stream, &of_stream) &&
         of_stream == current;
}

bool idle(CUstream stream) {
  // In the default mode, the question would break another thread's capture.
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  const auto swap_mode = [&mode] {
    return ask<PFN_cuThreadExchangeStreamCaptureMode_v10010>("cuThreadExchangeStreamCaptureMode",
                                                             &mode);
  };
  if (!swap_mode()) return false;
  const bool finished = ask<PFN_cuStreamQuery_v2000>("cuStreamQuery", stream);
  swap_mode();
  return finished;
}

/// What is to become of a large copy.
fate judge(const copy_call& call) {
  memory dst;
  memory src;
  if (!describe(call.dst, dst) || !describe(call.src, src)) return fate::invalid;
  if (dst.managed != 0 || src.managed != 0) return fate::managed;
  const bool upload = dst.type == CU_MEMORYTYPE_DEVICE;
  if (upload == (src.type == CU_MEMORYTYPE_DEVICE)) return fate::not_across;
  if ((upload ? src : dst).type != 0) return fate::pinned;
  if (call.way == (upload ? claim::download : claim::upload)) return fate::invalid;

  CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
  if (!at_home(call.stream, (upload ? dst : src).gpu)) return fate::elsewhere;
  if (!ask<PFN_cuStreamIsCapturing_v10000>("cuStreamIsCapturing", call.stream, &capture) ||
      capture != CU_STREAM_CAPTURE_STATUS_NONE) {
    return fate::captured;
  }
  if (upload && call.async && call.bytes <= driver_staging_bytes && !idle(call.stream)) {
    return fate::queued;
  }
  return upload ? fate::uploaded : fate::downloaded;
}

using engine_function = decltype(&headrace_run_copy);

void no_engine(void* /*dst*/, const void* /*src*/, std::size_t /*bytes*/, CUstream /*stream*/,
               engine_result* /*result*/, void (* /*complain*/)(const char*)) noexcept {}

/// It lies beside this library.
engine_function the_engine() {
  static constinit std::atomic<engine_function> kept{nullptr};
  return find_once(kept, [] {
    Dl_info self{};
    dladdr(reinterpret_cast<void*>(&no_engine), &self);
    const char* const slash = std::strrchr(self.dli_fname, '/');
    std::array<char, PATH_MAX> path{};
    std::snprintf(path.data(), path.size(), "%.*slibheadrace_run_engine.so",
                  slash != nullptr ? static_cast<int>(slash + 1 - self.dli_fname) : 0,
                  self.dli_fname);
    void* const library = dlopen(path.data(), RTLD_NOW | RTLD_LOCAL);
    void* const found = library != nullptr ? real_dlsym()(library, "headrace_run_copy") : nullptr;
    if (found != nullptr) return reinterpret_cast<engine_function>(found);
    complain(dlerror());  // NOLINT(concurrency-mt-unsafe): the message is thread-local
    return &no_engine;
  });
}

bool divert_large(const copy_call& call) {
  fate outcome = judge(call);
  engine_result result;
  if (outcome == fate::uploaded || outcome == fate::downloaded) {
    the_engine()(reinterpret_cast<void*>(call.dst), reinterpret_cast<const void*>(call.src),
                 call.bytes, call.stream, &result, complain);
    if (!result.staged) outcome = result.done ? fate::declined : fate::failed;
  }
  count(outcome, call.bytes, result.nanoseconds);
  return result.done;
}

}  // namespace

bool divert(const copy_call& call) noexcept {
  if (in_engine) return false;
  if (call.bytes < least_bytes) {
    count(fate::small, call.bytes);
    return false;
  }
  const int errno_before = errno;
  in_engine = true;
  const bool done = divert_large(call);
  in_engine = false;
  errno = errno_before;
  return done;
}

}  // namespace preload

#include "bench/harness/double_buffers.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <deque>
#include <memory>
#include <set>

namespace bench {
namespace {

/// One thread's means of copying. Each buffer has an event behind its latest DMA.
class double_buffer {
 public:
  double_buffer(int gpu, std::size_t buffer_bytes)
      : stream_(gpu), step_(buffer_bytes), pinned_(pinned_by_headrace(2 * buffer_bytes, gpu)) {}

  void upload(std::byte* dst, const std::byte* src, std::size_t bytes) const {
    for (std::size_t at = 0; at < bytes; at += step_) {
      const std::size_t size = std::min(step_, bytes - at);
      check(cudaEventSynchronize(event_for(at)));
      std::memcpy(buffer_for(at), src + at, size);
      queue_dma(dst + at, buffer_for(at), size, event_for(at));
    }
    check(cudaStreamSynchronize(stream_));
  }

  void download(std::byte* dst, const std::byte* src, std::size_t bytes) const {
    const auto start = [&](std::size_t at) {
      if (at >= bytes) return;
      queue_dma(buffer_for(at), src + at, std::min(step_, bytes - at), event_for(at));
    };
    start(0);
    for (std::size_t at = 0; at < bytes; at += step_) {
      start(at + step_);
      check(cudaEventSynchronize(event_for(at)));
      std::memcpy(dst + at, buffer_for(at), std::min(step_, bytes - at));
    }
  }

 private:
  [[nodiscard]] std::byte* buffer_for(std::size_t at) const {
    return static_cast<std::byte*>(pinned_.get()) + (at % (2 * step_));
  }
  [[nodiscard]] cudaEvent_t event_for(std::size_t at) const {
    return events_[at / step_ % 2].get();
  }
  void queue_dma(void* dst, const void* src, std::size_t bytes, cudaEvent_t done) const {
    check(cudaMemcpyAsync(dst, src, bytes, cudaMemcpyDefault, stream_));
    check(cudaEventRecord(done, stream_));
  }

  headrace::stream stream_;
  std::size_t step_;
  std::shared_ptr<void> pinned_;
  std::array<std::shared_ptr<CUevent_st>, 2> events_{make_event(), make_event()};
};

contender on_threads(environment& env, bool upload, workload work, std::size_t threads,
                     std::size_t buffer_bytes) {
  const int gpu = env.device.gpu;
  const auto buffers = std::make_shared<std::deque<double_buffer>>();
  while (buffers->size() < threads) buffers->emplace_back(gpu, buffer_bytes);
  const auto seconds = std::make_shared<double>();
  const auto move = [=](void* dst, const void* src, std::size_t bytes) {
    const auto copy_share = [&](std::size_t nth) {
      const std::size_t at = bytes * nth / threads;
      std::invoke(upload ? &double_buffer::upload : &double_buffer::download, (*buffers)[nth],
                  static_cast<std::byte*>(dst) + at, static_cast<const std::byte*>(src) + at,
                  (bytes * (nth + 1) / threads) - at);
    };
    // If `cudaSetDevice` fails, the thread's next CUDA call fails too.
    *seconds = tools::time_on_threads(threads, copy_share,
                                      [gpu] { static_cast<void>(cudaSetDevice(gpu)); });
  };
  const copy_method method{.name = "best", .move = move};
  contender made =
      upload ? uploader(env, env.source, work, method) : downloader(env, env.sink, work, method);
  made.reported_seconds = [seconds] { return *seconds; };
  made.max_rounds = 3;
  return made;
}

}  // namespace

std::vector<contender> double_buffered(environment& env, bool upload, workload work, int cores) {
  std::vector<contender> variants;
  if (env.device.emulated) return variants;
  for (const int threads : std::set{cores, (cores + 1) / 2}) {
    for (const std::size_t buffer_bytes : {1 * MiB, 4 * MiB}) {
      variants.push_back(
          on_threads(env, upload, work, static_cast<std::size_t>(threads), buffer_bytes));
    }
  }
  return variants;
}

}  // namespace bench

#include "preload/engine.hpp"

#include <chrono>
#include <exception>

#include <headrace/engine.hpp>

void headrace_run_copy(void* dst, const void* src, std::size_t bytes, CUstream_st* stream,
                       preload::engine_result* result, void (*complain)(const char*)) noexcept {
  using clock = std::chrono::steady_clock;
  try {
    // The driver's blocking copy reads a source only after the stream's earlier work, which may
    // be writing it.
    const headrace::stream_ref queue(stream);
    queue.synchronize();
    const auto start = clock::now();
    const std::uint64_t staged_before = headrace::stats().staged_bytes;
    headrace::copy(dst, src, bytes, queue);
    // The driver's upload is all but over when it returns, and programs get away with relying on
    // that. Ours would still have a whole ring under way.
    queue.synchronize();
    const std::chrono::nanoseconds taken = clock::now() - start;
    *result = {.done = true,
               .staged = headrace::stats().staged_bytes != staged_before,
               .nanoseconds = static_cast<std::uint64_t>(taken.count())};
  } catch (const std::exception& problem) {
    complain(problem.what());
  }
}

#include "preload/engine.hpp"

#include <chrono>
#include <exception>

#include <headrace/engine.hpp>

bool headrace_run_start(void (*complain)(const char*)) noexcept {
  try {
    return headrace::current_device() >= 0;
  } catch (const std::exception& problem) {
    complain(problem.what());
    return false;
  }
}

void headrace_run_copy(preload::engine_job* job, void (*complain)(const char*)) noexcept {
  using clock = std::chrono::steady_clock;
  try {
    // An event, like a copy, waits for the streams that are tied to this one. Synchronizing an
    // empty stream does not.
    const headrace::event turn(job->stream);
    job->busy = job->only_if_idle && !turn.ready();
    if (job->busy) return;
    turn.precede(job->aside);
    headrace::stream_ref(job->aside).synchronize();

    // On the program's stream, our chunks would queue behind what other threads add meanwhile.
    const auto start = clock::now();
    const std::uint64_t staged_before = headrace::stats().staged_bytes;
    headrace::copy(job->dst, job->src, job->bytes, job->aside);
    headrace::stream_ref(job->aside).synchronize();
    job->nanoseconds =
        static_cast<std::uint64_t>(std::chrono::nanoseconds(clock::now() - start).count());
    job->staged = headrace::stats().staged_bytes != staged_before;
    job->done = true;
  } catch (const std::exception& problem) {
    complain(problem.what());
  }
}

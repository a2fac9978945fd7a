/// The engine is a library of its own, which the hooks load at the first large copy. So programs
/// that make none get neither Headrace nor a C++ library that may not be theirs.
#pragma once

#include <cstddef>
#include <cstdint>

struct CUstream_st;

namespace preload {

struct engine_job {
  void* dst = nullptr;
  const void* src = nullptr;
  std::size_t bytes = 0;
  CUstream_st* stream = nullptr;  ///< The program's.
  CUstream_st* aside = nullptr;   ///< A stream of the same context that nobody else uses.
  bool only_if_idle = false;

  bool busy = false;    ///< It was not idle.
  bool done = false;    ///< If not, the driver has to make the copy.
  bool staged = false;  ///< If done and not staged, the engine itself left it to the driver.
  std::uint64_t nanoseconds = 0;
};

}  // namespace preload

// In both, `complain` hears the reason for a failure.
extern "C" {

/// Does all that needs the loader, and starts no thread and no context.
[[gnu::visibility("default")]] bool headrace_run_start(void (*complain)(const char*)) noexcept;

/// Waits for the program's stream, copies, and waits for the copy.
[[gnu::visibility("default")]] void headrace_run_copy(preload::engine_job* job,
                                                      void (*complain)(const char*)) noexcept;
}

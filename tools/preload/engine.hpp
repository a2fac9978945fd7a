/// The engine is a library of its own, which the hooks load at the first copy that it can take. So
/// programs that make none get neither Headrace nor a C++ library that may not be theirs.
#pragma once

#include <cstddef>
#include <cstdint>

struct CUstream_st;

namespace preload {

struct engine_result {
  bool done = false;    ///< If not, the driver has to make the copy.
  bool staged = false;  ///< If done and not staged, the engine itself left it to the driver.
  std::uint64_t nanoseconds = 0;
};

}  // namespace preload

/// Waits for the stream, copies, and waits for the copy. `complain` hears why it failed.
extern "C" [[gnu::visibility("default")]] void headrace_run_copy(
    void* dst, const void* src, std::size_t bytes, CUstream_st* stream,
    preload::engine_result* result, void (*complain)(const char*)) noexcept;

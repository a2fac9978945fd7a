#pragma once

#include <cstdint>

namespace headrace::detail {

/// An NVTX range in the domain "headrace". It costs a few nanoseconds when no tool listens.
class trace_range {
 public:
  trace_range(const char* name, std::uint64_t bytes) noexcept;
  trace_range(const trace_range&) = delete;
  trace_range& operator=(const trace_range&) = delete;
  ~trace_range();
};

}  // namespace headrace::detail

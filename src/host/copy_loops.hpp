/// The loops that move bytes into and out of staging memory.
#pragma once

#include <cstddef>
#include <span>

namespace headrace::detail {

/// Takes any alignment. Its stores are visible to the GPU before any store made after it returns.
using copy_loop = void (*)(std::byte* dst, const std::byte* src, std::size_t bytes) noexcept;

struct named_copy_loop {
  const char* name;
  copy_loop run;
};

/// The loops that this CPU can run, from the portable one to the widest.
std::span<const named_copy_loop> copy_loops() noexcept;

copy_loop best_copy_loop() noexcept;

}  // namespace headrace::detail

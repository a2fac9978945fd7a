#pragma once

#include <cstddef>
#include <vector>

#include "support/gpu.hpp"

/// `count` pieces that take every second block of `size` bytes to the same place.
std::vector<hr::piece> every_second(void* dst, const void* src, std::size_t count,
                                    std::size_t size);
/// What they leave in a poisoned destination.
bytes with_gaps(bytes whole, std::size_t size);

/// One copy of each kind that a kernel can serve, behind slow work, checked at both ends. `gpu` is
/// GPU or managed memory of `shaped_trip_bytes`.
testing::AssertionResult shaped_trips(hr::engine& engine, void* gpu, hr::stream_ref stream,
                                      bool async);
inline constexpr std::size_t shaped_trip_bytes = 2 * MiB;

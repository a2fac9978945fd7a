#pragma once

#include <cstdint>

namespace headrace {

/// Items that need the same work have the same key. Keys count from 0.
using item_key = std::uint32_t;

/// In place of a key: the item needs no more work.
inline constexpr item_key finished = 0xFFFF'FFFF;

inline constexpr item_key most_keys = 4096;

}  // namespace headrace

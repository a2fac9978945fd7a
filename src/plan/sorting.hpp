#pragma once

#include <cstdint>
#include <vector>

namespace headrace::detail {

/// The positions of `keys`, in the order that sorts them. Equal keys keep their order.
std::vector<std::uint64_t> sorted_order(std::vector<std::uint64_t> keys);

}  // namespace headrace::detail

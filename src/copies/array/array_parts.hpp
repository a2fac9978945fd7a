#pragma once

#include <span>
#include <vector>

#include "copies/array/checked_pair.hpp"
#include "engine/request.hpp"

namespace headrace::detail {

/// Appends the parts for pairs that all go in one direction, and may move in any order: one part
/// for the pairs that the GPU uses in place, and one for all others. The parts refer to `pairs`.
/// `host` covers the host memory of all pairs, and `kernels` says whether the caller allows them.
void append_array_parts(std::span<const checked_pair> pairs, const host_ranges& host, bool kernels,
                        std::vector<part>& parts);

/// The host memory of one pair. A gather or a scatter counts as using all the rows of its table.
host_ranges host_ranges_of(const checked_pair& pair);

/// Whether the GPU can use a pair's host side in place: it is not pageable, is neither converted
/// nor packed, and is plain or has runs of 4 KiB or more. Here and below, `dma_plan` is the pair's
/// plan that uses no kernel.
bool needs_no_staging(const checked_pair& pair, const array_plan& dma_plan);

/// Whether a copy moves one contiguous range, unconverted.
bool is_plain(const array_copy& copy, const array_plan& dma_plan);

}  // namespace headrace::detail

#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "copies/array/array_sides.hpp"
#include "copies/array/checked_pair.hpp"
#include "engine/request.hpp"

namespace headrace::detail {

using host_side_maker = std::function<std::unique_ptr<const host_side>(
    std::shared_ptr<const staged_arrays>, counters&)>;

/// Appends the parts for pairs that all go in one direction, and may move in any order: one part
/// for the pairs that the GPU uses in place, and one for all others. The parts refer to `pairs`.
/// `host` covers the host memory of all pairs, and `kernels` says whether the caller allows them.
void append_array_parts(std::span<const checked_pair> pairs, const host_ranges& host, bool kernels,
                        std::vector<part>& parts,
                        const host_side_maker& make_host_side = make_array_host_side);

/// The pairs at the front that may move in any order, because their destinations' spans are apart.
std::span<const checked_pair> independent_prefix(std::span<const checked_pair> pairs);

/// The host memory of one pair. A gather or a scatter counts as using all the rows of its table.
host_ranges host_ranges_of(const checked_pair& pair);

/// Whether the GPU can use a pair's host side in place: it is not pageable, is neither converted
/// nor packed, and is plain or has runs of 4 KiB or more. Here and below, `dma_plan` is the pair's
/// plan that uses no kernel.
bool needs_no_staging(const checked_pair& pair, const array_plan& dma_plan);

/// Whether a copy moves one contiguous range, unconverted.
bool is_plain(const array_copy& copy, const array_plan& dma_plan);

}  // namespace headrace::detail

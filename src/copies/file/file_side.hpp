#pragma once

#include <memory>

#include "copies/array/array_sides.hpp"
#include "copies/file/file_copy.hpp"

namespace headrace::detail {

/// The host side that reads a file for an upload, or writes it for a download. Each array's host
/// layout must be one run of the file's addresses. It swaps bytes and converts as the plans say.
///
/// A worker may keep the side long after its last move, so the side does not keep the file open.
/// `copy` must last until that move.
std::unique_ptr<const host_side> make_file_side(const file_copy& copy,
                                                std::shared_ptr<const staged_arrays> arrays);

}  // namespace headrace::detail

#pragma once

#include <memory>

#include "copies/array/array_sides.hpp"
#include "copies/file/open_file.hpp"

namespace headrace::detail {

/// The host side that reads `file` for an upload, or writes it for a download. Each array's host
/// layout must be one run of the file's addresses. It swaps bytes and converts as the plans say.
std::unique_ptr<const host_side> make_file_side(std::shared_ptr<open_file> file,
                                                std::shared_ptr<const staged_arrays> arrays);

}  // namespace headrace::detail

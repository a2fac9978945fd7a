#pragma once

#include <cstddef>
#include <optional>

#include "os/system_files.hpp"

namespace headrace::detail {

/// How much more memory the process can pin before the system would kill it. This is the least that
/// the host and each of its control groups have free or in the page cache, less a reserve of a
/// twentieth of their size, up to 2 GiB. Empty if the system does not say.
std::optional<std::size_t> pinnable_bytes(const system_files& files = {});

}  // namespace headrace::detail

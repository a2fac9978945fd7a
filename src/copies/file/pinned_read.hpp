#pragma once

#include "copies/copy_call.hpp"
#include "copies/file/file_copy.hpp"

namespace headrace::detail {

/// Reads a large part of a cached file by pinning a mapping of it, from which the GPU then copies.
/// That makes one thread four times as fast as `pread` does. But pinning stalls the launches of
/// other threads, and unpinning waits for the GPU, so only a blocking call on one or two cores does
/// this.
///
/// Returns false if the copy does not suit this way, or the system refuses. Some of the bytes may
/// have arrived by then. Needs the context of `ready` entered.
bool try_read_by_pinning(const file_copy& copy, engine_core& engine, request ready,
                         const context_scope& scope);

}  // namespace headrace::detail

/// The baseline "best" of a plain copy: threads that each keep a stream and two pinned buffers.
#pragma once

#include <vector>

#include "bench/harness/contenders.hpp"

namespace bench {

/// Returns a contender for each of several sizes of buffer, on `cores` threads and on half as many.
/// Their times leave out the start of the threads, which a program would keep.
std::vector<contender> double_buffered(environment& env, bool upload, workload work, int cores);

}  // namespace bench

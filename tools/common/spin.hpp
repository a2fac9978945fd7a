#pragma once

#include <cuda_runtime_api.h>

namespace tools {

/// Queues a kernel of one thread that keeps a stream busy for so long, and does nothing else.
void launch_spin(double seconds, cudaStream_t stream);

}  // namespace tools

#pragma once

#include <cuda_runtime_api.h>

namespace bench {

/// Fills every multiprocessor of the current GPU with arithmetic for about a tenth of a second.
/// Returns the seconds that it took by the GPU's own clock.
double time_compute_load(cudaStream_t stream);

}  // namespace bench

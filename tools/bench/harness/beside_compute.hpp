/// Measures how a copy and a compute load that fills the GPU slow each other down.
#pragma once

#include "bench/harness/environment.hpp"
#include "bench/harness/kernels.hpp"
#include "bench/harness/measure.hpp"

namespace bench {

/// Times the compute load while `copy` runs in a loop. The baseline, "alone", has no copies.
measurement compute_beside(environment& env, const contender& copy,
                           int kernel_steps = long_kernel_steps);

/// Times `copy` while the compute load runs. The baseline, "idle", has no load.
measurement copy_beside_compute(environment& env, const contender& copy);

}  // namespace bench

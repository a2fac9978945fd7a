#pragma once

#include <string>

#include "profile/trace.hpp"

namespace profile {

/// Fills in the GPU's name and link, unless that fails or the GPU hangs. It is for after the
/// program has ended, so that neither disturbs the other.
void measure_link(const std::string& gpu_address, trace& run);

}  // namespace profile

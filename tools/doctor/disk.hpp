#pragma once

#include "doctor/machine.hpp"

namespace doctor {

/// Times the disk of the working directory with a temporary file. Throws if it cannot be written.
disk_speeds measure_disk(const host_info& host);

}  // namespace doctor

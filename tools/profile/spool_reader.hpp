#pragma once

#include <cstdint>
#include <string>

#include "profile/spool.hpp"
#include "profile/trace.hpp"

namespace profile {

struct recording {
  trace run;
  std::string gpu_address;  ///< On the PCI bus, of a GPU that was copied to or from.
};

/// Ends the recording, for processes that outlive the program. `origin` is the time at which the
/// program was started. Whatever a block holds, it does no harm.
recording read_spool(int descriptor, spool_header& header, std::int64_t origin);

}  // namespace profile

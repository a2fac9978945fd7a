/// The library that the driver loads into each process of a profiled program.
#pragma once

#include <atomic>

#include "profile/recorder/cupti.hpp"
#include "profile/recorder/spool_writer.hpp"

namespace profile {

/// Never destroyed: the driver is called until the very end of a process.
struct recorder {
  spool_writer& spool;
  cupti_functions cupti;
  std::atomic<bool> forked{false};  ///< CUDA is dead in a child, and our blocks are the parent's.

  [[nodiscard]] bool active() const {
    return !forked.load(std::memory_order_relaxed) && !spool.stopped();
  }
};

void record_calls(recorder& to);
void record_work(recorder& to);

}  // namespace profile

#pragma once

#include <functional>

#include "soak/world.hpp"

using habit = std::function<void(world&, dice&)>;

/// Runs 16 threads of transfers, one that stalls a stream now and then, and one for each habit,
/// until `meanwhile` returns. All that they made is gone afterwards. If any of them is stuck for
/// two minutes, the process ends.
void run_round(world& all, const std::vector<habit>& habits, std::chrono::milliseconds stall_time,
               const std::function<void()>& meanwhile);

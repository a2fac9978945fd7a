/// What a host program does beside Headrace. Each function does it once, and then pauses.
#pragma once

#include "soak/world.hpp"

/// These wait for every stream, and hold up every thread meanwhile.
void free_unpin_and_load(world& all, dice& choose);
void fork_a_child(world& all, dice& choose);
/// Spins on every core, so that Headrace's workers are preempted in the middle of their tiles.
void fill_the_cores(const world& all, dice& choose);

// These need a real GPU.
void capture_globally(world& all, dice& choose);
void fill_the_gpu(const world& all, dice& choose);
/// Copies of more than 128 MiB are planned differently.
void copy_at_length(world& all, dice& choose);

/// Makes one call of the emulated device fail, or changes its limit on pins.
void inject_fault(const world& all, dice& choose);

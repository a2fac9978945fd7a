#pragma once

#include <nanobind/nanobind.h>

namespace binding {

/// Defines the class `Parked`.
void bind_parked(const nanobind::module_& core);

}  // namespace binding

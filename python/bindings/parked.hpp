#pragma once

#include <nanobind/nanobind.h>

namespace binding {

/// Defines the class `Parked`, and `empty_cache`.
void bind_parked(nanobind::module_& core);

}  // namespace binding

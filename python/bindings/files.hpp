/// Reads and writes the arrays of one Python call in a file.
#pragma once

#include <nanobind/nanobind.h>

namespace binding {

/// Adds the classes `File` and `FileBatch` to the extension.
void bind_files(nanobind::module_& core);

}  // namespace binding

/// Where the calling thread is, as text with a line for each frame, innermost first.
#pragma once

#include <string>

namespace profile {

/// Lines of "P", a line number, a function and a file, between tabs. Empty if the thread runs no
/// Python, or one whose frames we cannot read.
std::string python_stack();

/// Looks for an interpreter. Call it once, before the above.
void find_python();

/// Lines of "N", a hexadecimal address in a module, and the module's file, between tabs.
std::string native_stack();

}  // namespace profile

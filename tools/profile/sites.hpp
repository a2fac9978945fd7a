/// Turns recorded stacks and symbols into what a programmer recognizes.
#pragma once

#include <string>
#include <vector>

#include "profile/trace.hpp"

namespace profile {

/// A site for each stack of `recorder/stacks.hpp`. Native frames get functions and lines from
/// addr2line, if that is installed.
std::vector<call_site> resolve_stacks(const std::vector<std::string>& stacks);

/// Demangled, and cut to a length that a trace can afford to repeat in every event.
std::string readable_name(const std::string& symbol);

}  // namespace profile

/// An analysis in words, and as JSON.
#pragma once

#include <string>

#include "profile/analysis/analysis.hpp"

namespace profile {

std::string summary_text(const trace& run, const analysis& result);
std::string summary_json(const trace& run, const analysis& result);

/// One self-contained page, with the findings and a timeline.
void write_page(const trace& run, const analysis& result, std::FILE* to);

/// The parts that the terminal and the page share.
std::string overview_of(const trace& run, const analysis& result);
std::string cost_of(const finding& found);

}  // namespace profile

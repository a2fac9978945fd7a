#include "preload/run.hpp"

#include <fmt/core.h>

#include <cstring>

#include "common/shared_file.hpp"
#include "common/text.hpp"
#include "preload/tally.hpp"

namespace preload {
namespace {

void preload_hooks() {
  const std::filesystem::path hooks = tools::module_path("libheadrace_run.so");
  const std::string folder = hooks.parent_path();
  if (folder.find_first_of(":;") != std::string::npos) {
    throw std::runtime_error(
        fmt::format("the loader cannot take a library from \"{}\"; install Headrace in a folder "
                    "with no colon or semicolon in its name",
                    tools::printable(folder)));
  }
  // LD_PRELOAD splits at spaces, and LD_LIBRARY_PATH does not.
  const bool spaces = folder.find(' ') != std::string::npos;
  if (spaces) tools::prepend_to_variable("LD_LIBRARY_PATH", folder);
  tools::prepend_to_variable("LD_PRELOAD", spaces ? hooks.filename() : hooks);
  // Or programs built with AddressSanitizer would refuse to start. We replace nothing of theirs.
  tools::prepend_to_variable("ASAN_OPTIONS", "verify_asan_link_order=0");
}

std::string amount(const tally::row& row, const char* one, const char* many) {
  return fmt::format("{} ({})", tools::count_text(row.copies, one, many),
                     tools::bytes_text(row.bytes));
}

std::string summary(tally& counts) {
  std::string sped_up;
  for (const auto& [which, one, many] : {std::tuple(fate::uploaded, "upload", "uploads"),
                                         std::tuple(fate::downloaded, "download", "downloads")}) {
    const tally::row& row = counts[which];
    if (row.copies == 0) continue;
    const double seconds = static_cast<double>(row.nanoseconds) * 1e-9;
    sped_up += fmt::format("{}{} at {}", sped_up.empty() ? "" : " and ", amount(row, one, many),
                           tools::speed_text(static_cast<double>(row.bytes) / seconds));
  }

  const std::string failure(counts.first_failure.data(),
                            strnlen(counts.first_failure.data(), counts.first_failure.size()));
  std::string left;
  for (const auto& [which, why] : std::initializer_list<std::pair<fate, std::string>>{
           {fate::small, "under " + tools::bytes_text(least_bytes)},
           {fate::pinned, "of pinned memory"},
           {fate::managed, "of managed memory"},
           {fate::not_across, "that did not cross the link"},
           {fate::captured, "during a graph capture"},
           {fate::queued, "that it could queue behind a busy stream"},
           {fate::elsewhere, "for another GPU or context than the current one"},
           {fate::declined,
            "that the engine declined: it was not warm yet, had no lane or thread to spare, or the "
            "context came from cuCtxCreate"},
           {fate::invalid, "with bad arguments"},
           {fate::failed, "after a failure: " + failure}}) {
    if (counts[which].copies == 0) continue;
    left += tools::paragraph("  left to the driver: ",
                             amount(counts[which], "copy", "copies") + " " + why);
  }

  if (sped_up.empty() && left.empty()) {
    return tools::paragraph("headrace run: ",
                            std::string("saw no CUDA copies. ") + tools::out_of_reach);
  }
  return fmt::format("headrace run: sped up {}.\n{}", sped_up.empty() ? "nothing" : sped_up, left);
}

}  // namespace

tools::ending run(const options& chosen) {
  preload_hooks();
  if (chosen.quiet) tools::become(chosen.command);

  const tools::shared_file<tally> counts(memfd_create("headrace-run", MFD_CLOEXEC), "memory");
  tools::set_variable(tally_variable, counts.path());
  return tools::run_program(chosen.command, [&counts](tools::ending /*end*/) {
    tools::put(stderr, summary(counts.page()));
  });
}

}  // namespace preload

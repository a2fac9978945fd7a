#include <CLI/CLI.hpp>

#include <cstdio>
#include <exception>

#include "bench/bench.hpp"

namespace {

constexpr int failed = 1;
constexpr int misused = 2;

void add_bench(CLI::App& app, bench::options& options) {
  CLI::App* command = app.add_subcommand(
      "bench", "Measure Headrace beside plain CUDA and the link, and check every byte");
  auto* group = command->add_option("--group", options.groups, "Run this group; may be repeated")
                    ->check(CLI::IsMember(bench::group_names()));
  auto* single = command->add_option("--case", options.cases, "Run this case; may be repeated")
                     ->check(CLI::IsMember(bench::case_names()));
  command->add_option("--device", options.device, "A GPU's number (default: 0), or 'emulated'")
      ->type_name("N|emulated");
  command->add_option("--json", options.json, "Also write the results to this file")
      ->type_name("FILE");
  command->add_option("--file", options.file, "Instead, send this file to the GPU and back")
      ->type_name("PATH")
      ->excludes(group, single);
}

int run(int argc, char** argv) {
  CLI::App app("Copies between any host memory and the GPU at the speed of the link.", "headrace");
  app.set_version_flag("--version", "headrace " HEADRACE_VERSION);
  app.require_subcommand(0, 1);
  bench::options options;
  add_bench(app, options);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& problem) {
    return app.exit(problem) == 0 ? 0 : misused;
  }
  if (!app.got_subcommand("bench")) {
    std::fputs(app.help().c_str(), stderr);
    return misused;
  }
  return bench::run(options) ? 0 : failed;
}

}  // namespace

int main(int argc, char** argv) {
  try {
    return run(argc, argv);
  } catch (const std::exception& problem) {
    std::fprintf(stderr, "headrace: %s\n", problem.what());
    return failed;
  }
}

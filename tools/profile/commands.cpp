#include "profile/commands.hpp"

#include <dlfcn.h>
#include <fmt/core.h>

#include <algorithm>
#include <csignal>
#include <cstring>

#include "common/gpu.hpp"
#include "common/shared_file.hpp"
#include "common/text.hpp"
#include "profile/spool_reader.hpp"
#include "profile/summary.hpp"

namespace profile {
namespace {

namespace fs = std::filesystem;

std::string find_cupti() {
  if (const std::string named = tools::variable(cupti_variable); !named.empty()) {
    if (access(named.c_str(), R_OK) != 0) tools::fail_to("read HEADRACE_CUPTI's file", named);
    return fs::absolute(named);
  }
  // Beside a wheel, and in a toolkit. A library that is found by name alone comes last.
  std::vector<fs::path> folders{tools::module_folder() / "../../../nvidia/cu13/lib",
                                tools::module_folder() / "../../../nvidia/cuda_cupti/lib"};
  for (const fs::path toolkit : {tools::variable("CUDA_HOME"), tools::variable("CUDA_PATH"),
                                 std::string(HEADRACE_TOOLKIT), std::string("/usr/local/cuda")}) {
    if (toolkit.empty()) continue;
    for (const char* inside : {"lib64", "lib", "extras/CUPTI/lib64"}) {
      folders.push_back(toolkit / inside);
    }
  }
  for (const fs::path& folder : folders) {
    const fs::path library = folder / HEADRACE_CUPTI_NAME;
    if (access(library.c_str(), R_OK) == 0) return fs::absolute(library).lexically_normal();
  }
  if (void* const library = dlopen(HEADRACE_CUPTI_NAME, RTLD_LAZY)) {
    dlclose(library);
    return HEADRACE_CUPTI_NAME;
  }
  throw std::runtime_error(
      "profile needs CUPTI, and found no " HEADRACE_CUPTI_NAME
      "; install the CUDA toolkit or `pip install nvidia-cuda-cupti`, or set HEADRACE_CUPTI to it");
}

int nameless_file(const fs::path& folder) {
  std::string path = folder / "headrace-profile-XXXXXX";
  const int descriptor = mkstemp(path.data());
  if (descriptor >= 0) unlink(path.c_str());
  return descriptor;
}

/// After the program has ended, so that neither disturbs the other.
void measure_link(const std::string& gpu_address, trace& run) {
  constexpr std::size_t bytes = 64 * tools::MiB;
  constexpr double budget = 0.03;
  try {
    int gpu = 0;
    cudaDeviceProp properties{};
    tools::check(cudaDeviceGetByPCIBusId(&gpu, gpu_address.c_str()));
    tools::check(cudaSetDevice(gpu));
    tools::check(cudaGetDeviceProperties(&properties, gpu));
    run.gpu = properties.name;
    const auto host = tools::pinned_by_cuda(bytes);
    const auto device = tools::on_gpu_by_cuda(bytes);
    const auto stream = tools::make_stream();
    run.link = {
        .upload =
            bytes / tools::copy_seconds(budget, device.get(), host.get(), bytes, stream.get()),
        .download =
            bytes / tools::copy_seconds(budget, host.get(), device.get(), bytes, stream.get()),
        .latency = tools::copy_seconds(budget / 10, device.get(), host.get(), 64, stream.get()),
        .measured = true};
  } catch (const std::runtime_error&) {  // NOLINT(bugprone-empty-catch): the summary says so
  }
}

/// Before any work is done that a bad name would waste.
void check_outputs(const options& chosen, bool writes_trace) {
  std::vector<std::string> earlier;
  for (const auto* path : {&chosen.trace, &chosen.html, &chosen.json}) {
    if (!path->has_value()) continue;
    const std::string& name = **path;
    if (writes_trace || path != &chosen.trace) tools::check_writable(name);
    if (std::ranges::any_of(earlier, [&](auto& other) { return tools::same_file(name, other); })) {
      throw std::runtime_error(fmt::format(
          "\"{}\" is named twice, and would be overwritten; give the trace, the page and the JSON "
          "a file each",
          tools::printable(name)));
    }
    earlier.push_back(name);
  }
}

void explain(const trace& run, const options& chosen, std::FILE* terminal) {
  const analysis result = analyze(run);
  if (terminal != stdout ||
      (chosen.json != tools::standard_output && chosen.html != tools::standard_output)) {
    tools::put(terminal, summary_text(run, result));
  }
  if (chosen.json) tools::write_whole(*chosen.json, summary_json(run, result));
  if (chosen.html) {
    tools::write_whole(*chosen.html, [&](std::FILE* to) { write_page(run, result, to); });
  }
}

}  // namespace

tools::ending record(options chosen) {
  const std::string trace_path = chosen.trace.value_or(fmt::format("headrace-{}.json", getpid()));
  const std::string page_path =
      chosen.html.value_or(fs::path(trace_path).replace_extension("html"));
  chosen.trace = trace_path;
  chosen.html = page_path;
  check_outputs(chosen, true);

  constexpr const char* injection = "CUDA_INJECTION64_PATH";
  if (!tools::variable(injection).empty()) {
    throw std::runtime_error(
        "CUDA_INJECTION64_PATH is set, so another profiler is at work, and CUDA allows only one");
  }
  const fs::path recorder = tools::module_folder() / "libheadrace_profile.so";
  if (!exists(recorder)) {
    throw std::runtime_error(fmt::format(
        "\"{}\" is missing; build Headrace with a CUDA toolkit that has CUPTI", recorder.string()));
  }
  const std::string cupti = find_cupti();
  const std::string folder = tools::variable("TMPDIR").empty() ? "/tmp" : tools::variable("TMPDIR");
  const tools::shared_file<spool_header> spool(nameless_file(folder), folder);
  spool.page().most_blocks = chosen.max_events / block_events;
  tools::set_variable(cupti_variable, cupti);
  tools::set_variable(spool_variable, spool.path());
  tools::set_variable(injection, recorder);

  const std::int64_t origin = now();
  const tools::ending end = tools::run_program(chosen.command);
  unsetenv(injection);            // NOLINT(concurrency-mt-unsafe): no other thread exists yet
  std::signal(SIGPIPE, SIG_IGN);  // The files are written, even if nobody reads the summary.

  try {
    auto [run, gpu_address] = read_spool(spool.descriptor(), spool.page(), origin);
    spool.page().stopped_at = now();  // For children that outlive the program.
    run.command = chosen.command;
    if (end.signal != 0) {
      run.warnings.push_back(
          fmt::format("The program was killed by signal {} ({}). The trace has the calls that had "
                      "returned, and may lack the last of the GPU's work.",
                      end.signal, strsignal(end.signal)));  // NOLINT(concurrency-mt-unsafe)
    }
    if (!gpu_address.empty()) measure_link(gpu_address, run);
    tools::write_whole(trace_path, [&run = run](std::FILE* to) { write_trace(run, to); });
    explain(run, chosen, stderr);
    tools::put(stderr, fmt::format("\nTimeline: {}\nTrace, for Perfetto or `headrace report`: {}\n",
                                   tools::printable(page_path), tools::printable(trace_path)));
  } catch (const std::exception& problem) {
    tools::put(stderr, fmt::format("headrace: {}\n", problem.what()));
    if (end.status == 0) return {.status = 1};
  }
  return end;
}

void report(const options& chosen) {
  check_outputs(chosen, false);
  explain(read_trace(chosen.trace.value_or("")), chosen, stdout);
}

}  // namespace profile

// Streams a file of any length, or a pipe, through a kernel that turns it into upper case.
// Usage: 04_stream_file INPUT OUTPUT [TRACE.json]
#include <headrace/headrace.hpp>

#include <filesystem>
#include <fstream>
#include <iostream>
#include <stdexcept>
#include <string>

namespace hr = headrace;

namespace {

__global__ void to_upper(char* dst, const char* src, std::size_t count) {
  const std::size_t at = (std::size_t{blockIdx.x} * blockDim.x) + threadIdx.x;
  if (at >= count) return;
  dst[at] = src[at] >= 'a' && src[at] <= 'z' ? static_cast<char>(src[at] - 'a' + 'A') : src[at];
}

template <class File>
File open_file(const std::string& path) {
  File file(path, std::ios::binary);
  if (!file) throw std::runtime_error("cannot open " + path);
  file.exceptions(std::ios::badbit);
  return file;
}

}  // namespace

int main(int argc, char** argv) try {
  if (hr::is_emulated()) throw std::runtime_error("this example has kernels, and needs a real GPU");
  if (argc < 3) throw std::runtime_error("usage: 04_stream_file INPUT OUTPUT [TRACE.json]");
  auto input = open_file<std::ifstream>(argv[1]);
  if (std::error_code missing; std::filesystem::equivalent(argv[1], argv[2], missing)) {
    throw std::runtime_error("the output would overwrite the input");
  }
  auto output = open_file<std::ofstream>(argv[2]);

  // The file is read straight into pinned memory. A slow sink holds the source back.
  const auto read = [&](std::span<char> slot) {
    return input.read(slot.data(), static_cast<std::streamsize>(slot.size())).gcount();
  };
  const auto write = [&](std::span<const char> text) {
    output.write(text.data(), static_cast<std::streamsize>(text.size()));
  };
  const auto launch = [](hr::stream_ref stream, auto src, auto dst) {
    to_upper<<<(src.size() + 255) / 256, 256, 0, stream>>>(dst.data(), src.data(), src.size());
  };
  const auto report = hr::pipeline(hr::source<char>(read), hr::sink<char>(write))
                          .run(launch, {.timeline = argc > 3});
  output.flush();

  std::cout << report << '\n';
  if (argc > 3) {
    auto trace = open_file<std::ofstream>(argv[3]);
    report.write_trace(trace);  // Open it in Perfetto.
  }
} catch (const std::exception& problem) {
  std::cerr << problem.what() << '\n';
  return 1;
}

#include "bench/harness/files.hpp"

#include <fmt/core.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <stdexcept>
#include <system_error>

namespace bench {

namespace fs = std::filesystem;
using tools::fail_to;

void open_file::read(std::size_t offset, std::span<std::byte> into) const {
  if (fseeko(handle.get(), static_cast<off_t>(offset), SEEK_SET) != 0) fail_to("read", path);
  if (std::fread(into.data(), 1, into.size(), handle.get()) == into.size()) return;
  if (std::ferror(handle.get()) != 0) fail_to("read", path);
  throw std::runtime_error(fmt::format("\"{}\" holds less than its size of {} bytes", path, bytes));
}

std::shared_ptr<const std::byte> open_file::map(std::size_t offset, std::size_t size) const {
  void* data =
      mmap(nullptr, size, PROT_READ, MAP_SHARED, fileno(handle.get()), static_cast<off_t>(offset));
  if (data == MAP_FAILED) fail_to("map", path);
  return {static_cast<const std::byte*>(data), [data, size](auto*) { munmap(data, size); }};
}

open_file open_input(const std::string& path) {
  std::error_code problem;
  const fs::file_status status = fs::status(path, problem);
  if (problem) fail_to("read", path, problem.value());
  if (!fs::is_regular_file(status)) {
    throw std::runtime_error(
        fmt::format("\"{}\" is not a regular file, so it cannot be mapped", path));
  }
  open_file file{.handle = tools::open_as(path, "rb", "read"), .path = path};
  file.bytes = fs::file_size(path);
  if (file.bytes == 0) {
    throw std::runtime_error(fmt::format("\"{}\" is empty, so there is nothing to send", path));
  }
  return file;
}

open_file make_scratch_file(const std::vector<std::span<const std::byte>>& contents) {
  std::string path = fs::temp_directory_path() / "headrace-bench-XXXXXX";
  const int descriptor = mkstemp(path.data());
  if (descriptor < 0) fail_to("create", path);
  unlink(path.c_str());
  open_file file{.handle = {fdopen(descriptor, "w+b"), {}}, .path = path};
  if (!file.handle) fail_to("create", path);
  for (const std::span each : contents) {
    if (std::fwrite(each.data(), 1, each.size(), file.handle.get()) != each.size()) {
      fail_to("write", path);
    }
    file.bytes += each.size();
  }
  if (std::fflush(file.handle.get()) != 0) fail_to("write", path);
  fdatasync(descriptor);  // Otherwise the kernel would write the file back during the measurements.
  return file;
}

}  // namespace bench

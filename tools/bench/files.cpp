#include "bench/files.hpp"

#include <fmt/core.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <stdexcept>
#include <system_error>

namespace bench {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void fail(const char* action, const std::string& path, int code = errno) {
  throw std::system_error(code, std::generic_category(),
                          fmt::format("cannot {} \"{}\"", action, path));
}

open_file open_as(const std::string& path, const char* mode, const char* action) {
  open_file file{.handle = {std::fopen(path.c_str(), mode), {}}, .path = path};
  if (!file.handle) fail(action, path);
  return file;
}

void write_all(open_file& file, std::span<const std::byte> bytes) {
  if (std::fwrite(bytes.data(), 1, bytes.size(), file.handle.get()) != bytes.size() ||
      std::fflush(file.handle.get()) != 0) {
    fail("write", file.path);
  }
  file.bytes = bytes.size();
}

/// A pipe or a terminal, which can be written to but not replaced.
bool is_stream(const std::string& path) {
  std::error_code missing;
  return fs::is_other(path, missing);
}

}  // namespace

void open_file::read(std::size_t offset, std::span<std::byte> into) const {
  if (fseeko(handle.get(), static_cast<off_t>(offset), SEEK_SET) != 0) fail("read", path);
  if (std::fread(into.data(), 1, into.size(), handle.get()) == into.size()) return;
  if (std::ferror(handle.get()) != 0) fail("read", path);
  throw std::runtime_error(fmt::format("\"{}\" holds less than its size of {} bytes", path, bytes));
}

std::shared_ptr<const std::byte> open_file::map(std::size_t offset, std::size_t size) const {
  void* data =
      mmap(nullptr, size, PROT_READ, MAP_SHARED, fileno(handle.get()), static_cast<off_t>(offset));
  if (data == MAP_FAILED) fail("map", path);
  return {static_cast<const std::byte*>(data), [data, size](auto*) { munmap(data, size); }};
}

open_file open_input(const std::string& path) {
  std::error_code problem;
  const fs::file_status status = fs::status(path, problem);
  if (problem) fail("read", path, problem.value());
  if (!fs::is_regular_file(status)) {
    throw std::runtime_error(
        fmt::format("\"{}\" is not a regular file, so it cannot be mapped", path));
  }
  open_file file = open_as(path, "rb", "read");
  file.bytes = fs::file_size(path);
  if (file.bytes == 0) {
    throw std::runtime_error(fmt::format("\"{}\" is empty, so there is nothing to send", path));
  }
  return file;
}

open_file make_scratch_file(std::span<const std::byte> contents) {
  std::string path = fs::temp_directory_path() / "headrace-bench-XXXXXX";
  const int descriptor = mkstemp(path.data());
  if (descriptor < 0) fail("create", path);
  unlink(path.c_str());
  open_file file{.handle = {fdopen(descriptor, "w+b"), {}}, .path = path};
  if (!file.handle) fail("create", path);
  write_all(file, contents);
  fdatasync(descriptor);  // Or the kernel would write it back during the measurements.
  return file;
}

void check_writable(const std::string& path) {
  std::error_code missing;
  if (path.empty()) fail("write", path, ENOENT);
  if (fs::is_directory(path, missing)) fail("write", path, EISDIR);
  if (fs::exists(path, missing) && access(path.c_str(), W_OK) != 0) fail("write", path);
  if (is_stream(path)) return;
  const fs::path folder = fs::weakly_canonical(fs::absolute(path)).parent_path() / "";
  if (access(folder.c_str(), W_OK) != 0) fail("write", path);
}

void write_whole(const std::string& path, const std::string& text) {
  if (is_stream(path)) {
    open_file stream = open_as(path, "wb", "write");
    write_all(stream, std::as_bytes(std::span(text)));
    return;
  }
  const fs::path target = fs::weakly_canonical(fs::absolute(path));
  open_file draft =
      open_as(target.parent_path() / fmt::format(".headrace-{}", getpid()), "wbx", "write");
  try {
    write_all(draft, std::as_bytes(std::span(text)));
    fs::rename(draft.path, target);
  } catch (...) {
    unlink(draft.path.c_str());
    throw;
  }
}

}  // namespace bench

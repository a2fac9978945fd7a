#pragma once

#include <cstddef>
#include <cstdio>
#include <memory>
#include <span>
#include <string>

namespace bench {

struct close_file {
  void operator()(std::FILE* file) const noexcept { std::fclose(file); }
};

struct open_file {
  std::unique_ptr<std::FILE, close_file> handle;
  std::string path;
  std::size_t bytes = 0;

  void read(std::size_t offset, std::span<std::byte> into) const;
  /// A new read-only mapping. `offset` is a multiple of the page size.
  [[nodiscard]] std::shared_ptr<const std::byte> map(std::size_t offset, std::size_t size) const;
};

/// Refuses anything but a regular file with something in it.
open_file open_input(const std::string& path);

/// A nameless file in the temporary folder, and so in the page cache.
open_file make_scratch_file(std::span<const std::byte> contents);

/// Throws now what `write_whole` would throw after a minute of measuring.
void check_writable(const std::string& path);

/// Replaces a file in one step, so that a failure leaves the old one.
void write_whole(const std::string& path, const std::string& text);

}  // namespace bench

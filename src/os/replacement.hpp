#pragma once

#include <filesystem>
#include <system_error>

#include <headrace/file.hpp>

#include "os/files.hpp"
#include "os/process.hpp"

namespace headrace::detail {

/// A temporary file that takes the place of another in one step. Where the file system allows, it
/// has no name until then, so that even a killed process leaves nothing behind.
class replacement {
 public:
  replacement(const std::filesystem::path& path, const replace_options& options);

  [[nodiscard]] const descriptor& file() const noexcept { return file_; }
  /// Whether writes go through a mapping. Unlike `pwrite`, that gets faster with more threads.
  [[nodiscard]] bool is_mapped() const noexcept { return mapping_ != nullptr; }

  /// Any thread may call it, but not during or after `commit`.
  [[nodiscard]] std::error_code write(extent range, const std::byte* src) const noexcept;
  void commit();

 private:
  /// The temporary file's name in `folder_`, if it has one. The destructor removes the file.
  struct temporary_name {
    explicit temporary_name(const descriptor& in) noexcept : folder(in) {}
    temporary_name(const temporary_name&) = delete;
    temporary_name& operator=(const temporary_name&) = delete;
    ~temporary_name();

    const descriptor& folder;
    std::string name;
    int owner = process_id();  // A forked child leaves the file alone.
  };

  void create();
  void take_permissions(const std::filesystem::path& model);
  void reserve(std::uint64_t bytes);
  [[noreturn]] void fail_to(std::string_view action) const;

  std::filesystem::path target_;
  bool durable_;
  descriptor folder_;  // It stays right if the process changes its working directory.
  temporary_name temporary_{folder_};
  descriptor file_;
  file_mapping mapping_;
};

}  // namespace headrace::detail

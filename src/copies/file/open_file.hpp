#pragma once

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>

#include <headrace/file.hpp>

#include "os/files.hpp"
#include "os/replacement.hpp"

namespace headrace::detail {

/// What a `file` shares with its pending transfers.
///
/// Each file has a range of addresses that no memory can have, and its arrays are described as host
/// arrays at those addresses. The checks and plans of array copies thus apply to files, and so does
/// the ordering after pending writes.
class open_file {
 public:
  static constexpr std::uint64_t most_bytes = std::uint64_t{1} << 48U;

  open_file(const std::filesystem::path& path, file_mode mode);
  open_file(const std::filesystem::path& path, const replace_options& options);

  [[nodiscard]] const std::filesystem::path& path() const noexcept { return path_; }
  [[nodiscard]] const descriptor& handle() const noexcept {
    return replacement_ ? replacement_->file() : opened_;
  }
  [[nodiscard]] std::uint64_t size() const { return handle().describe(path_).bytes; }
  /// The address that stands for offset 0. Two files may have the same, which only costs a wait.
  [[nodiscard]] std::uintptr_t address() const noexcept { return address_; }
  [[nodiscard]] bool writes_in_parallel() const noexcept {
    return replacement_ && replacement_->is_mapped();
  }

  /// Throws unless the file may be written.
  void check_writable() const;
  /// Announces bytes that `write` is about to get. `commit` refuses if any never arrive.
  void expect_writes(std::size_t bytes);
  std::error_code write(extent range, const std::byte* src) noexcept;

  void await_writes() const;
  void sync();
  void commit();

 private:
  std::filesystem::path path_;
  descriptor opened_;
  std::unique_ptr<replacement> replacement_;  // Set in place of `opened_`.
  std::uintptr_t address_;
  std::atomic<bool> writable_;
  std::atomic<std::uint64_t> unwritten_bytes_{0};
};

/// Reaches into the public `file`.
struct file_access {
  /// Throws if the file was moved from.
  static const std::shared_ptr<open_file>& state_of(const file& opened);
};

}  // namespace headrace::detail

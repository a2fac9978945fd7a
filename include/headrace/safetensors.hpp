#pragma once

#include <headrace/export.hpp>
#include <headrace/file.hpp>

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace headrace {

/// What the header of a safetensors file says about one tensor.
struct tensor_info {
  std::string name{};
  std::string_view type_name{};  ///< As the format spells it, such as "BF16". It lives forever.
  std::optional<dtype> type{};   ///< Empty for the floats of 8 bits or fewer.
  std::vector<std::int64_t> shape{};
  std::uint64_t offset = 0;  ///< From the start of the file.
  std::uint64_t bytes = 0;
};

/// A safetensors file whose header has passed every check.
class HEADRACE_API safetensors {
 public:
  /// Throws an `error` with the code `invalid_file` if the file is of another format, is cut short,
  /// or has a header that contradicts itself.
  explicit safetensors(const std::filesystem::path& path);
  explicit safetensors(file opened);

  /// In the order of the header.
  [[nodiscard]] std::span<const tensor_info> tensors() const noexcept { return tensors_; }
  /// Null if there is no such tensor.
  [[nodiscard]] const tensor_info* find(std::string_view name) const noexcept;
  [[nodiscard]] const std::map<std::string, std::string>& metadata() const noexcept {
    return metadata_;
  }
  [[nodiscard]] const file& source() const noexcept { return file_; }

  /// Pairs a tensor with its destination, for the functions that read a list of arrays. `dst` has
  /// the tensor's shape, or one dimension with as many elements. It may have any type and strides.
  /// A tensor that has no `type` is read as bytes, into `u8`.
  [[nodiscard]] file_array locate(std::string_view name, const view& dst) const;

  /// These read one tensor as the free functions do.
  void read(std::string_view name, const view& dst, stream_ref stream = {}) const;
  [[nodiscard]] transfer read_async(std::string_view name, const view& dst,
                                    stream_ref stream = {}) const;

 private:
  file file_;
  std::vector<tensor_info> tensors_;
  std::vector<std::size_t> by_name_;
  std::map<std::string, std::string> metadata_;
};

}  // namespace headrace

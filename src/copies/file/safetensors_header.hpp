/// Checks and parses the header of a safetensors file. The file starts with the header's length in
/// 8 bytes. The header is JSON, and the tensors' bytes follow it without gaps.
///
/// The functions throw `invalid_file`, with a message that goes after the file's name.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include <headrace/safetensors.hpp>

namespace headrace::detail {

inline constexpr std::size_t header_length_bytes = 8;
/// How much of a file's start `header_length` needs to recognize other formats.
inline constexpr std::size_t signature_bytes = 64;

/// `start` is the file's first `signature_bytes`, or all of a shorter file.
std::size_t header_length(std::string_view start, std::uint64_t file_bytes);

struct safetensors_header {
  std::vector<tensor_info> tensors;
  std::vector<std::size_t> by_name;  ///< The tensors' indices, sorted by their names.
  std::map<std::string, std::string> metadata;
};

/// `text` must fit in the file after its length.
safetensors_header parse_header(std::string_view text, std::uint64_t file_bytes);

/// A name from a file as a message shows it: in quotes, escaped, and cut short if it is long.
std::string quoted_name(std::string_view name);

}  // namespace headrace::detail

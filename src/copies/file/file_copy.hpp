/// The checked copies between a file and memory, which the public functions share.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "copies/array/checked_pair.hpp"
#include "copies/file/direct_buffers.hpp"
#include "copies/file/open_file.hpp"

namespace headrace::detail {

/// A list of arrays that has passed the checks which need no driver. A read counts as an upload,
/// and a write as a download: each pair's `host` is in the file, and its `device` is the memory.
struct file_copy {
  std::shared_ptr<open_file> file;
  direction dir = direction::upload;
  std::vector<checked_pair> pairs{};  ///< Arrays with no elements are left out.
  extent range{};                     ///< The offsets in the file that cover all the pairs.
  std::unique_ptr<const direct_reader> direct{};  ///< Set for a large read.
  std::unique_ptr<direct_buffers> buffers{};      ///< Set if `direct` is.
};

file_copy check_file_copy(const file& opened, direction dir, std::span<const file_array> arrays);

/// Runs a copy whose memory is on the host, with no driver call.
void copy_on_host(const file_copy& copy);

}  // namespace headrace::detail

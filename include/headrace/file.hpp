/// Copies between files and memory. The CPU never reads a mapping of a file, so a file that shrinks
/// or fails gives an `error` with the code `io_failure`, and no signal.
#pragma once

#include <headrace/copy.hpp>
#include <headrace/export.hpp>
#include <headrace/operand.hpp>
#include <headrace/stream.hpp>
#include <headrace/view.hpp>

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>

namespace headrace {

namespace detail {
class open_file;
struct file_access;
}  // namespace detail

/// An array in memory, and its place in a file. There its elements follow each other without gaps,
/// and the last index runs fastest.
struct file_array {
  view memory;
  std::uint64_t offset = 0;
  /// The elements' type in the file, if it is not that of `memory`. They are converted as by
  /// `copy`.
  std::optional<dtype> type{};
  std::endian byte_order = std::endian::native;
};

enum class file_mode {
  read,
  update,  ///< Reading and writing in place. A missing file is created.
};

struct replace_options {
  /// The size that the file starts with. Giving the final size finds a full disk at once, and makes
  /// writes several times faster unless they are durable.
  std::uint64_t bytes = 0;
  /// `commit` returns only once the file would survive a power failure.
  bool durable = true;
  /// If the path is a symbolic link, its target is replaced. Otherwise the link itself is.
  bool follow_link = true;
  /// The file whose mode and owner the new one gets. Default: the file that it replaces. If there
  /// is none, the umask applies.
  std::filesystem::path permissions_of{};
};

/// An open regular file. Any thread may read or write it at any time. Copies of this object and
/// pending transfers share the open file, and the last of them closes it.
class HEADRACE_API file {
 public:
  explicit file(const std::filesystem::path& path, file_mode mode = file_mode::read);

  /// A new file that takes the place of `path` in one step, at `commit`. Until then `path` stays as
  /// it is, and closing the file leaves nothing behind.
  [[nodiscard]] static file replacing(const std::filesystem::path& path,
                                      const replace_options& options = {});

  [[nodiscard]] const std::filesystem::path& path() const;
  [[nodiscard]] std::uint64_t size() const;

  /// These four take host memory only. They need no GPU, and also work in a forked child.
  void read(void* dst, std::uint64_t offset, std::size_t bytes) const;
  void read(std::span<const file_array> arrays) const;
  void write(std::uint64_t offset, const void* src, std::size_t bytes);
  void write(std::span<const file_array> arrays);

  /// Waits for the pending writes, and then until the disk has them.
  void sync();
  /// Ends a file from `replacing`: waits for the pending writes, and gives the file its name. It
  /// refuses if any write has failed. Afterwards the file can only be read.
  void commit();

 private:
  friend detail::file_access;
  explicit file(std::shared_ptr<detail::open_file> state) noexcept;

  std::shared_ptr<detail::open_file> state_;
};

/// Reads from a file into GPU memory. The call is done with the file when it returns, and the GPU's
/// side is ordered on `stream`. Given host memory, this and the following functions wait for
/// `stream`, and then do all their work before they return.
HEADRACE_API void read(void* dst, const file& from, std::uint64_t offset, std::size_t bytes,
                       stream_ref stream = {});
/// Writes GPU memory to a file, after the earlier work on `stream`. The file grows as needed.
HEADRACE_API void write(file& to, std::uint64_t offset, const void* src, std::size_t bytes,
                        stream_ref stream = {});

/// These return early, and access the file and the memory in stream order.
[[nodiscard]] HEADRACE_API transfer read_async(void* dst, const file& from, std::uint64_t offset,
                                               std::size_t bytes, stream_ref stream = {});
[[nodiscard]] HEADRACE_API transfer write_async(file& to, std::uint64_t offset, const void* src,
                                                std::size_t bytes, stream_ref stream = {});

/// These move many arrays as one transfer, fastest if the list is in the order of the file. Either
/// all arrays are on one GPU, or all are on the host. Where destinations overlap, the later array's
/// values remain. The list is not needed after the call.
HEADRACE_API void read(std::span<const file_array> arrays, const file& from,
                       stream_ref stream = {});
HEADRACE_API void write(file& to, std::span<const file_array> arrays, stream_ref stream = {});
[[nodiscard]] HEADRACE_API transfer read_async(std::span<const file_array> arrays, const file& from,
                                               stream_ref stream = {});
[[nodiscard]] HEADRACE_API transfer write_async(file& to, std::span<const file_array> arrays,
                                                stream_ref stream = {});

/// A pipeline's source: the elements of `from`, from `offset` to the end or for `bytes`. Each run
/// of the pipeline needs a new source.
template <class T>
streamed_operand<const T> file_source(const file& from, std::uint64_t offset = 0,
                                      std::optional<std::uint64_t> bytes = {}) {
  const std::uint64_t size = from.size();
  std::uint64_t left = bytes.value_or(size - std::min(offset, size));
  if (offset > size || left > size - offset || left % sizeof(T) != 0) {
    throw error(errc::invalid_argument,
                "file_source: " + from.path().string() + " has " + std::to_string(size) +
                    " bytes, and " + std::to_string(left) + " from " + std::to_string(offset) +
                    " on are not whole elements of " + std::to_string(sizeof(T)) + " within it");
  }
  return source<T>([from, offset, left](std::span<T> slot) mutable {
    const std::size_t next = std::min<std::uint64_t>(left, slot.size_bytes());
    from.read(slot.data(), offset, next);
    offset += next;
    left -= next;
    return next / sizeof(T);
  });
}

/// A pipeline's sink, which writes the results to `to` from `offset` on. A further run writes after
/// the results of the one before.
template <class T>
streamed_operand<T> file_sink(file to, std::uint64_t offset = 0) {
  return sink<T>([to, offset](std::span<const T> results) mutable {
    to.write(offset, results.data(), results.size_bytes());
    offset += results.size_bytes();
  });
}

}  // namespace headrace

#include "files.hpp"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <chrono>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include <headrace/safetensors.hpp>

#include "array_table.hpp"
#include "batch.hpp"
#include "os.hpp"
#include "results.hpp"

namespace binding {
namespace {

using namespace nb::literals;

/// An array in a file is described as a host array whose address is this plus its offset. No memory
/// has such an address, so Python's checks of `out` apply to these arrays and find no overlap.
constexpr std::uintptr_t file_start = std::uintptr_t{1} << 62U;

/// A file that Python can close at a moment of its choice.
class closable_file {
 public:
  explicit closable_file(hr::file opened) : file_(std::move(opened)) {}

  /// Call it with the GIL. The result keeps the file open, even if another thread closes this one.
  [[nodiscard]] hr::file get() const {
    if (!file_) throw std::invalid_argument("the file is closed");
    return *file_;
  }

  void close() {
    std::optional<hr::file> last = std::exchange(file_, std::nullopt);
    const released_gil gil;  // Discarding a large temporary file takes a while.
    last.reset();
  }

 private:
  std::optional<hr::file> file_;
};

/// Calls `body` with the open file, and without the GIL.
template <class Body>
auto on_file(const closable_file& self, const Body& body) {
  hr::file opened = self.get();  // NOLINT(misc-const-correctness): some callers write
  const released_gil gil;
  return body(opened);
}

std::string text_of(const nb::bytes& bytes) {
  return {bytes.c_str(), bytes.size()};
}

/// The tensors' names, type names, shapes and offsets as four lists, and the metadata.
nb::tuple read_safetensors_header(const closable_file& self) {
  const auto header = on_file(self, [](const hr::file& opened) { return hr::safetensors(opened); });
  nb::list names;
  nb::list types;
  nb::list shapes;
  nb::list offsets;
  // Neighbours often have the same type and shape, and then share those objects.
  const hr::tensor_info* previous = nullptr;
  nb::object type;
  nb::object shape;
  for (const hr::tensor_info& each : header.tensors()) {
    if (previous == nullptr || previous->type_name != each.type_name) {
      type = nb::cast(each.type_name);
    }
    if (previous == nullptr || previous->shape != each.shape) shape = tuple_of(each.shape);
    previous = &each;
    names.append(each.name);
    types.append(type);
    shapes.append(shape);
    offsets.append(each.offset);
  }
  return nb::make_tuple(names, types, shapes, offsets, header.metadata());
}

/// The copies between one file and arrays that are all on one GPU, or all on the host.
class file_batch {
 public:
  explicit file_batch(bool reads) noexcept : reads_(reads) {}
  file_batch(const file_batch&) = delete;
  file_batch& operator=(const file_batch&) = delete;
  ~file_batch() {
    if (!started_) return;
    const released_gil gil;  // After an exception, a started slice may still be running.
    started_.reset();
  }

  /// `stored` must be dense.
  void add(const array& memory, const array& stored, const element& in_memory,
           const element& in_file) {
    if (!same_shape(memory, stored)) throw std::invalid_argument("an array has changed its shape");
    if (memory.bytes() == 0) return;
    if (in_memory == in_file && same_strides(memory, stored) && stored.bytes() <= slice_bytes) {
      arrays_.push_back({.memory = {reinterpret_cast<std::byte*>(memory.address), {stored.bytes()}},
                         .offset = stored.address - file_start});
      return;
    }
    const array_job job{
        .dst = memory, .src = stored, .to = in_memory, .from = in_file, .src_is_file = true};
    for_each_call(job, [this](const hr::view& own, const hr::view& place, auto /*rows*/) {
      arrays_.push_back({.memory = own,
                         .offset = reinterpret_cast<std::uintptr_t>(place.data()) - file_start,
                         .type = place.type(),
                         .byte_order = place.byte_order()});
    });
  }

  /// Copies a slice, and waits. Returns how many bytes of the file that was, and 0 once none are
  /// left. Arrays on the host have no `stream`.
  std::int64_t run_slice(const closable_file& target, std::optional<std::uintptr_t> stream) {
    return on_file(target, [&](hr::file& opened) {
      const auto start = std::chrono::steady_clock::now();
      const auto [slice, bytes] = take_slice();
      if (stream) {
        const hr::stream_ref waiting =
            stream_from(*stream).synchronous(released_gil::check_signals_of_this_thread);
        reads_ ? hr::read(slice, opened, waiting) : hr::write(opened, slice, waiting);
        if (started_) std::exchange(started_, std::nullopt)->wait();
      } else {
        reads_ ? opened.read(slice) : opened.write(slice);
      }
      // Each slice takes 1 ms to reach full speed, so a fast file gets fewer, larger ones.
      const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
      constexpr double faster_than_a_disk = 10e9;  // Bytes a second.
      const bool is_fast = static_cast<double>(bytes) > faster_than_a_disk * taken.count();
      next_slice_bytes_ = is_fast ? 4 * slice_bytes : slice_bytes;
      return bytes;
    });
  }

  /// Like `run_slice` for a read to a GPU, but waits only for the slice that was started before.
  /// Nothing can interrupt that wait, so the stream must have no earlier work of the program.
  std::int64_t start_slice(const closable_file& target, std::uintptr_t stream) {
    return on_file(target, [&](const hr::file& opened) {
      const auto [slice, bytes] = take_slice();
      if (bytes == 0) return bytes;
      const auto before =
          std::exchange(started_, hr::read_async(slice, opened, stream_from(stream)));
      if (before) before->wait();
      return bytes;
    });
  }

 private:
  std::pair<std::span<const hr::file_array>, std::int64_t> take_slice() {
    const std::span rest = std::span(arrays_).subspan(done_);
    if (std::exchange(sorted_, arrays_.size()) != arrays_.size() &&
        !std::ranges::is_sorted(rest, {}, &hr::file_array::offset)) {
      std::ranges::sort(rest, {}, &hr::file_array::offset);
    }
    std::size_t count = 0;
    std::int64_t bytes = 0;
    while (count < rest.size() && bytes < next_slice_bytes_) bytes += stored_bytes(rest[count++]);
    done_ += count;
    return {rest.first(count), bytes};
  }

  static std::int64_t stored_bytes(const hr::file_array& each) noexcept {
    auto bytes = static_cast<std::int64_t>(size_of(each.type.value_or(each.memory.type())));
    for (const std::int64_t extent : each.memory.shape()) bytes *= extent;
    return bytes;
  }

  bool reads_;
  std::vector<hr::file_array> arrays_;
  std::size_t done_ = 0;
  std::size_t sorted_ = 0;  // The size of `arrays_` when it was last put in order.
  std::int64_t next_slice_bytes_ = slice_bytes;
  std::optional<hr::transfer> started_;
};

/// Describes arrays in files, from their shapes, their elements' sizes and their offsets.
void describe_stored(array_table& table, const nb::list& shapes,
                     const std::vector<std::int64_t>& item_bytes,
                     const std::vector<std::uint64_t>& offsets, bool fortran_order) {
  for (std::size_t n = 0; n < offsets.size(); ++n) {
    array made{.address = file_start + offsets[n], .item_bytes = item_bytes.at(n)};
    for (const nb::handle extent : nb::cast<nb::tuple>(shapes[n])) {
      made.axes.push_back({.extent = nb::cast<std::int64_t>(extent)});
    }
    made.check();
    std::int64_t stride = made.item_bytes;
    for (std::size_t step = 0; step < made.axes.size(); ++step) {
      axis& next = made.axes[fortran_order ? step : made.axes.size() - 1 - step];
      next.stride = std::exchange(stride, stride * std::max<std::int64_t>(next.extent, 1));
    }
    table.append(std::move(made));
  }
}

}  // namespace

void bind_files(nb::module_& core) {
  core.def("describe_stored", describe_stored);
  core.def("set_exit_failure", os::set_exit_failure);

  nb::class_<closable_file>(core, "File")
      .def_static("open",
                  [](const nb::bytes& path) {
                    const std::string name = text_of(path);
                    const released_gil gil;
                    return closable_file(hr::file(name));
                  })
      .def_static(
          "replacing",
          [](const nb::bytes& path, std::uint64_t size, bool durable, bool follow_link,
             const nb::bytes& permissions_of) {
            const hr::replace_options options{.bytes = size,
                                              .durable = durable,
                                              .follow_link = follow_link,
                                              .permissions_of = text_of(permissions_of)};
            const std::string name = text_of(path);
            const released_gil gil;
            return closable_file(hr::file::replacing(name, options));
          },
          "path"_a, "size"_a, "durable"_a, "follow_link"_a, "permissions_of"_a)
      .def("size",
           [](const closable_file& self) { return on_file(self, std::mem_fn(&hr::file::size)); })
      .def("read",
           [](const closable_file& self, std::uint64_t offset, std::size_t size) {
             std::string bytes(size, '\0');
             on_file(self,
                     [&](const hr::file& opened) { opened.read(bytes.data(), offset, size); });
             return nb::bytes(bytes.data(), size);
           })
      .def("write",
           [](const closable_file& self, std::uint64_t offset, const nb::bytes& bytes) {
             const std::string_view data(bytes.c_str(), bytes.size());
             on_file(self,
                     [&](hr::file& opened) { opened.write(offset, data.data(), data.size()); });
           })
      .def("read_safetensors_header", read_safetensors_header)
      .def("sync", [](const closable_file& self) { on_file(self, std::mem_fn(&hr::file::sync)); })
      .def("commit",
           [](const closable_file& self) { on_file(self, std::mem_fn(&hr::file::commit)); })
      .def("close", &closable_file::close);

  nb::class_<file_batch>(core, "FileBatch")
      .def(nb::init<bool>(), "reads"_a)
      .def("add", &file_batch::add)
      .def("add_all",
           [](file_batch& self, const array_table& memory, const array_table& stored,
              const indices& chosen, const element& in_memory, const element& in_file) {
             for (const std::size_t n : chosen) {
               self.add(memory.at(n), stored.at(n), in_memory, in_file);
             }
           })
      .def("run_slice", &file_batch::run_slice, "file"_a, "stream"_a.none())
      .def("start_slice", &file_batch::start_slice);
}

}  // namespace binding

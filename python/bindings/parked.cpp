#include "parked.hpp"

#include <nanobind/stl/vector.h>

#include <map>
#include <stdexcept>
#include <utility>
#include <vector>

#include <headrace/park.hpp>

#include "batch.hpp"

namespace binding {
namespace {

/// Parked arrays of any rank and any type.
class parked_arrays {
 public:
  parked_arrays(const std::vector<array>& sources, std::vector<element> types,
                std::uintptr_t stream)
      : types_(std::move(types)) {
    for (std::size_t n = 0; n < sources.size(); ++n) {
      if (axes_of(sources[n], types_.at(n)).size() <= hr::dims::most) continue;
      if (!sources[n].dense()) {
        throw std::invalid_argument("an array of over 8 dimensions must be dense; copy it first");
      }
      flattened_.emplace(n, sources[n]);
    }
    const std::vector<hr::view> views = views_of(sources);
    const released_gil gil;
    values_ = hr::park(views, stream_from(stream));
  }
  parked_arrays(const parked_arrays&) = delete;
  parked_arrays& operator=(const parked_arrays&) = delete;
  ~parked_arrays() {
    if (finalizing()) return;
    const released_gil gil;
    values_ = {};
  }

  void fetch(const std::vector<array>& targets, std::uintptr_t stream) const {
    for (const auto& [n, source] : flattened_) {
      if (!same_shape(targets.at(n), source) || !same_strides(targets.at(n), source)) {
        throw std::invalid_argument("an out of over 8 dimensions needs the strides of its source");
      }
    }
    const std::vector<hr::view> views = views_of(targets);
    const released_gil gil;
    values_.fetch(views, stream_from(stream));
  }

  [[nodiscard]] std::size_t packed_bytes() const {
    released_gil gil;
    gil.poll_until([this] { return values_.ready(); });
    return values_.packed_bytes();
  }

 private:
  /// Leaves out the axes of one element. A type that the library lacks gets an axis of bytes.
  static std::vector<axis> axes_of(const array& memory, const element& type) {
    std::vector<axis> axes(memory.axes.begin(), memory.axes.end());
    if (!type.type) axes.push_back({.extent = memory.item_bytes, .stride = 1});
    std::erase_if(axes, [](const axis& each) { return each.extent == 1; });
    return memory.bytes() == 0 ? std::vector{axis{.extent = 0}} : axes;
  }

  [[nodiscard]] std::vector<hr::view> views_of(const std::vector<array>& arrays) const {
    std::vector<hr::view> views;
    views.reserve(arrays.size());
    for (std::size_t n = 0; n < arrays.size(); ++n) {
      auto* const data = reinterpret_cast<void*>(arrays[n].address);
      const hr::dtype type = types_.at(n).type.value_or(hr::dtype::u8);
      if (flattened_.contains(n)) {
        views.emplace_back(data, type,
                           hr::dims(static_cast<std::size_t>(arrays[n].bytes()) / size_of(type)));
        continue;
      }
      std::vector<std::int64_t> shape;
      std::vector<std::int64_t> strides;
      for (const axis& each : axes_of(arrays[n], types_[n])) {
        shape.push_back(each.extent);
        strides.push_back(each.stride);
      }
      views.emplace_back(data, type, shape, hr::byte_strides(strides));
    }
    return views;
  }

  std::vector<element> types_;
  std::map<std::size_t, array> flattened_;  // The sources that have too many axes for a view.
  hr::parked values_;
};

}  // namespace

void bind_parked(nb::module_& core) {
  core.def(
      "empty_cache", [](int device) { hr::empty_cache(device); }, nb::call_guard<released_gil>());
  nb::class_<parked_arrays>(core, "Parked")
      .def(nb::init<const std::vector<array>&, std::vector<element>, std::uintptr_t>())
      .def("fetch", &parked_arrays::fetch)
      .def("packed_bytes", &parked_arrays::packed_bytes);
}

}  // namespace binding

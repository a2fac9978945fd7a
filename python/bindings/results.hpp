#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>
#include <vector>

#include "array.hpp"

namespace binding {

namespace nb = nanobind;

/// Downloads of this size or more get recycled pages. Below it, `malloc` reuses freed memory
/// anyway.
inline constexpr std::int64_t worth_recycling_bytes = std::int64_t{32} * 1024 * 1024;

template <class Range>
nb::object tuple_of(const Range& numbers) {
  auto made = nb::steal(PyTuple_New(std::ssize(numbers)));
  if (!made.is_valid()) throw nb::python_error();
  Py_ssize_t n = 0;
  for (const std::int64_t each : numbers) {
    PyTuple_SET_ITEM(made.ptr(), n++, nb::int_(each).release().ptr());
  }
  return made;
}

/// Allocates the results of a call, one after the other.
class result_maker {
 public:
  /// `locator` is passed to `locate` for each result.
  explicit result_maker(nb::handle locator) noexcept : locator_(locator) {}

  /// Returns a dense array with the shape and the order of axes of `source`, and describes it in
  /// `made`. It calls `empty(shape, strides in elements, dtype)`. `source` must outlive this
  /// object.
  nb::object make(const array& source, nb::handle empty, nb::handle dtype, array& made);

 private:
  nb::handle locator_;
  // Neighbouring sources often have the same layout, and then share the two tuples.
  const array* previous_ = nullptr;
  nb::object shape_;
  nb::object strides_;
  std::vector<std::int64_t> scratch_;
};

}  // namespace binding

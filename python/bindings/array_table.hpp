/// Runs the loops over all the arrays of a call. Python decides only once for each group of like
/// arrays, since with thousands of small arrays even a second pass over them is measurably slower.
#pragma once

#include <nanobind/nanobind.h>

#include <cstddef>
#include <cstdint>
#include <memory_resource>
#include <optional>
#include <utility>
#include <vector>

#include "array.hpp"
#include "gil.hpp"

namespace binding {

namespace nb = nanobind;

using indices = std::vector<std::size_t>;

/// Tells `array_table::allocate` how a framework allocates the results of one group.
struct result_allocator {
  nb::object empty;           ///< Called as `empty(shape, strides in elements, dtype)`.
  nb::object recycled_empty;  ///< Like `empty`, with recycled pages. It may be None.
  nb::object dtype;
  nb::object locator;  ///< Passed to `locate` for each result.
};

/// The address, layout and device of each array in a list.
class array_table {
 public:
  /// Fills the table from `objects`. `locator_and_probes(object)` is called once for each type. It
  /// returns the locator for `locate`, and a tuple of probes: functions whose results tell groups
  /// apart. After an exception, `size()` is the index of the object that caused it.
  void read(const nb::list& objects, const nb::callable& locator_and_probes);
  /// Adds an array that belongs to no object and to no group.
  void append(array described) { arrays_.push_back(std::move(described)); }
  /// Returns the indices in each group. A group's arrays have the same type, device and probe
  /// results.
  [[nodiscard]] std::vector<indices> groups() const;
  [[nodiscard]] std::optional<std::size_t> first_misaligned(const indices& chosen) const;
  /// Returns the index of the first array whose shape differs from that of array 0.
  [[nodiscard]] std::optional<std::size_t> first_of_another_shape() const;

  /// Allocates a dense array for each chosen source, and stores it at the source's index, both in
  /// this table and in `results`.
  void allocate(const array_table& sources, const indices& chosen,
                const result_allocator& allocator, const nb::list& results);

  /// Returns (earlier, later) for each chosen array that covers exactly the bytes of an earlier
  /// one. If several earlier arrays match, the pair names the latest.
  [[nodiscard]] std::vector<std::pair<std::size_t, std::size_t>> same_bytes(
      const indices& chosen) const;
  [[nodiscard]] bool any_pinned(const indices& chosen) const;
  /// Blocks until Headrace has no pending write to the chosen host arrays.
  void wait_for_writes(const indices& chosen) const;

  [[nodiscard]] std::size_t size() const noexcept { return arrays_.size(); }
  [[nodiscard]] const array& at(std::size_t index) const { return arrays_.at(index); }

 private:
  struct group {
    nb::object type;
    int device = host;
    std::vector<nb::object> traits;
    indices members;
  };

  [[nodiscard]] bool worth_recycling(const indices& chosen) const;
  group& group_for(nb::handle type, int device, const std::vector<nb::object>& traits);

  std::pmr::monotonic_buffer_resource arena_;  // Saves two heap allocations for each array.
  nb::list objects_;
  std::vector<array> arrays_;
  std::vector<group> groups_;
  std::size_t latest_group_ = 0;
};

/// Whether a host array's first element is in pinned memory. Release the GIL first.
bool starts_pinned(const array& memory);
/// Blocks until Headrace has no pending write to a host array.
void wait_for_writes_to(const array& memory, released_gil& gil);

}  // namespace binding

/// The loops over every array of a call. Python decides once for each group of like arrays, since
/// with thousands of small ones even a second pass over them shows.
#pragma once

#include <nanobind/nanobind.h>

#include <cstddef>
#include <cstdint>
#include <memory_resource>
#include <optional>
#include <unordered_map>
#include <vector>

#include "array.hpp"

namespace binding {

namespace nb = nanobind;

using indices = std::vector<std::size_t>;

/// How a framework makes the results of one group.
struct maker {
  nb::object empty;  ///< `(shape, strides in elements, dtype)`
  nb::object alias;  ///< `(result, shape, strides in elements)`, or None.
  nb::object dtype;
  nb::object way;  ///< For `locate`.
  /// Equal for groups whose results may share memory. If negative, only repeats of one object do.
  int kind = 0;
};

/// The memory of a list of arrays.
class survey {
 public:
  /// `reader(object)` is called once a type. It returns the `way` for `locate`, and a tuple of
  /// functions whose results tell groups apart. After an error, `size` is the culprit's index.
  void read(const nb::list& objects, const nb::callable& reader);
  /// Arrays of one type, on one device, for which those functions gave equal results.
  [[nodiscard]] std::vector<indices> groups() const;
  [[nodiscard]] std::optional<std::size_t> first_misaligned(const indices& chosen) const;

  /// Makes a dense array for each chosen source, and puts it here and into `results` at the
  /// source's index. Sources of the same bytes get one memory. Returns those that are to be filled.
  indices allocate(const survey& sources, const indices& chosen, const maker& make,
                   const nb::list& results);

  [[nodiscard]] std::size_t size() const noexcept { return arrays_.size(); }
  [[nodiscard]] const array& at(std::size_t index) const { return arrays_.at(index); }

 private:
  struct group {
    nb::object type;
    int device = host;
    std::vector<nb::object> traits;
    indices members;
  };
  struct first_use {
    std::size_t index;
    int kind;
  };

  group& group_for(nb::handle type, int device, const std::vector<nb::object>& traits);
  std::optional<std::size_t> find_tie(const survey& sources, std::size_t index, const maker& make,
                                      std::size_t layout);

  std::pmr::monotonic_buffer_resource arena_;  // Spares two heap blocks an array.
  nb::list objects_;
  std::vector<array> arrays_;
  std::vector<group> groups_;
  std::size_t latest_group_ = 0;
  // By a hash of where the source lies.
  std::pmr::unordered_multimap<std::size_t, first_use> allocated_{&arena_};
};

}  // namespace binding

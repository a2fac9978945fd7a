#include "fast_path.hpp"

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "batch.hpp"
#include "calls.hpp"
#include "protocols.hpp"
#include "results.hpp"

namespace binding {
namespace {

// These limits bound the work that a declined nest wastes, and leave cycles to the general path.
// For a larger nest, that path's fixed cost hardly matters.
constexpr int most_levels = 8;
constexpr Py_ssize_t most_items = 128;

/// Returns a new dict, list or tuple with the same items.
nb::object shallow_copy(nb::handle container) {
  PyObject* const original = container.ptr();
  PyObject* copy = nullptr;
  if (PyDict_Check(original)) {
    copy = PyDict_Copy(original);
  } else if (PyList_Check(original)) {
    copy = PySequence_List(original);
  } else if (const auto items = nb::steal(PySequence_List(original)); items.is_valid()) {
    copy = PyList_AsTuple(items.ptr());  // Any direct copy of a tuple would be that same tuple.
  }
  if (copy == nullptr) throw nb::python_error();
  return nb::steal(copy);
}

}  // namespace

void plain_move::position::store(nb::handle value) const {
  if (key.is_valid()) {
    container[key] = value;
    return;
  }
  // This changes a tuple too, which is allowed as long as the program has not seen it.
  PyObject*& item = PySequence_Fast_ITEMS(container.ptr())[index];
  nb::handle(std::exchange(item, value.inc_ref().ptr())).dec_ref();
}

std::unique_ptr<plain_move> plain_move::plan(const plain_values& plain, nb::handle nest,
                                             const options& chosen) {
  std::unique_ptr<plain_move> move(new plain_move(plain, chosen));
  move->root_.append(nest);
  const bool accepted = move->visit(nest, {.container = move->root_, .key = {}}, 0);
  const bool has_tensors = !move->moved_.empty() || !move->in_place_.empty();
  return accepted && has_tensors ? std::move(move) : nullptr;
}

// NOLINTBEGIN(misc-no-recursion): `most_levels` bounds it

bool plain_move::visit(nb::handle value, const position& place, int depth) {
  if (value.type().is(plain_.tensor_type)) return visit_tensor(value, place);
  PyObject* const object = value.ptr();
  if (PyDict_CheckExact(object) || PyList_CheckExact(object) || PyTuple_CheckExact(object)) {
    items_ += PyObject_Length(object);
    return depth < most_levels && items_ <= most_items && visit_container(value, place, depth);
  }
  return plain_.scalar_types.contains(value.type());
}

bool plain_move::visit_container(nb::handle container, const position& place, int depth) {
  const std::size_t tensors_before = moved_.size() + in_place_.size();
  // The loops read the copy, since another thread may change the original meanwhile.
  position inner{.container = shallow_copy(container), .key = {}};
  if (PyDict_Check(container.ptr())) {
    for (const auto [key, value] : nb::borrow<nb::dict>(inner.container)) {
      inner.key = nb::borrow(key);
      const bool is_plain_key = plain_.scalar_types.contains(key.type());
      if (!is_plain_key || !visit(value, inner, depth + 1)) return false;
    }
  } else {
    for (; inner.index < PySequence_Fast_GET_SIZE(inner.container.ptr()); ++inner.index) {
      const nb::handle item = PySequence_Fast_GET_ITEM(inner.container.ptr(), inner.index);
      if (!visit(item, inner, depth + 1)) return false;
    }
  }
  if (moved_.size() + in_place_.size() != tensors_before) {
    place.store(inner.container);
  } else if (options_.snapshot) {
    // A container that occurs twice has one copy.
    const auto copy = std::pair(nb::borrow(container), inner.container);
    place.store(snapshots_.try_emplace(container.ptr(), copy).first->second.second);
  }
  return true;
}

// NOLINTEND(misc-no-recursion)

bool plain_move::visit_tensor(nb::handle tensor, const position& place) {
  for (const nb::handle probe : plain_.probes) {
    if (!call(probe, tensor).is(Py_False)) return false;
  }
  nb::object dtype = tensor.attr(plain_.dtype_name);
  const nb::handle type = PyDict_GetItem(plain_.elements.ptr(), dtype.ptr());
  if (!type.is_valid()) return false;

  array memory;
  try {
    locate(tensor, plain_.exchange_api, memory);
  } catch (const nb::python_error&) {  // A sparse tensor, for example, has no such description.
    return false;
  } catch (const std::invalid_argument&) {
    return false;
  }
  if ((memory.device != host && memory.device != options_.gpu) || !memory.aligned()) return false;
  if ((memory.device == host) != options_.upload) {
    in_place_.push_back(std::move(memory));
    return true;
  }
  bytes_ += memory.bytes();
  moved_.push_back({.source = nb::borrow(tensor),
                    .memory = std::move(memory),
                    .dtype = std::move(dtype),
                    .type = nb::cast<element>(type),
                    .place = place,
                    .result = {}});
  return bytes_ < worth_recycling_bytes;
}

bool plain_move::any_pinned() const {
  const released_gil gil;
  return std::ranges::any_of(moved_, starts_pinned, &leaf::memory);
}

nb::object plain_move::run(std::uintptr_t stream, nb::handle empty) {
  if (!options_.upload && !in_place_.empty()) {
    released_gil gil;
    for (const array& memory : in_place_) wait_for_writes_to(memory, gil);
  }
  batch copies(stream, options_.gpu);
  result_maker maker(plain_.exchange_api);
  array made;
  for (leaf& each : moved_) {
    each.result = maker.make(each.memory, empty, each.dtype, made);
    each.place.store(each.result);
    copies.add(made, each.memory, each.type, each.type);
  }
  if (!moved_.empty()) copies.run();
  return root_[0];
}

nb::list plain_move::results() const {
  nb::list tensors;
  for (const leaf& each : moved_) tensors.append(each.result);
  return tensors;
}

}  // namespace binding

#include "survey.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <ranges>
#include <tuple>

#include <headrace/copy.hpp>
#include <headrace/memory.hpp>

#include "calls.hpp"
#include "gil.hpp"
#include "protocols.hpp"

namespace binding {
namespace {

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

/// Faulting in huge pages is a third faster. NumPy asks for them too, but PyTorch does not.
void ask_for_huge_pages(const array& fresh) {
  constexpr std::uintptr_t huge_page_bytes = 2 << 20U;
  const auto [low, high] = fresh.span();
  const std::uintptr_t first = (low + huge_page_bytes - 1) / huge_page_bytes * huge_page_bytes;
  const std::uintptr_t end = high / huge_page_bytes * huge_page_bytes;
  if (first < end) madvise(reinterpret_cast<void*>(first), end - first, MADV_HUGEPAGE);
}

/// A wrapper's first field mostly points to the library's own object, which is in no cache. Where
/// it is something else, the prefetch does no harm.
void prefetch_inside(PyObject* object) {
  if (Py_TYPE(object)->tp_basicsize < Py_ssize_t{sizeof(PyObject) + sizeof(void*)}) return;
  std::uintptr_t inner = 0;
  std::memcpy(&inner, object + 1, sizeof inner);
  for (const unsigned offset : {0U, 64U, 128U, 192U}) {
    __builtin_prefetch(reinterpret_cast<const void*>(inner + offset));
  }
}

}  // namespace

void survey::read(const nb::list& objects, const nb::callable& reader) {
  objects_ = objects;
  arrays_.reserve(objects.size());
  const nb::dict readers;
  nb::handle type;
  nb::object way;
  nb::tuple probes;
  std::vector<nb::object> traits;
  for (const nb::handle each : objects) {
    if (const auto ahead = std::ssize(arrays_) + 4; ahead < PyList_GET_SIZE(objects.ptr())) {
      prefetch_inside(PyList_GET_ITEM(objects.ptr(), ahead));
    }
    if (!each.type().is(type)) {
      type = each.type();
      if (!readers.contains(type)) readers[type] = call(reader, each);
      way = readers[type][0];
      probes = nb::cast<nb::tuple>(readers[type][1]);
    }
    array found{.axes = axis_list(&arena_)};
    locate(each, way, found);
    traits.clear();
    for (const nb::handle probe : probes) traits.push_back(call(probe, each));
    group_for(type, found.device, traits).members.push_back(arrays_.size());
    arrays_.push_back(std::move(found));
  }
}

survey::group& survey::group_for(nb::handle type, int device,
                                 const std::vector<nb::object>& traits) {
  const auto fits = [&](const group& each) {
    return each.type.is(type) && each.device == device &&
           std::ranges::equal(each.traits, traits, [](nb::handle one, nb::handle other) {
             return one.is(other) || one.equal(other);
           });
  };
  if (groups_.empty() || !fits(groups_[latest_group_])) {
    latest_group_ = static_cast<std::size_t>(std::ranges::find_if(groups_, fits) - groups_.begin());
    if (latest_group_ == groups_.size()) {
      groups_.push_back(
          {.type = nb::borrow(type), .device = device, .traits = traits, .members = {}});
    }
  }
  return groups_[latest_group_];
}

std::vector<indices> survey::groups() const {
  std::vector<indices> members(groups_.size());
  std::ranges::transform(groups_, members.begin(), &group::members);
  return members;
}

std::optional<std::size_t> survey::first_misaligned(const indices& chosen) const {
  const auto found = std::ranges::find_if(chosen, [this](auto n) { return !at(n).aligned(); });
  return found == chosen.end() ? std::nullopt : std::optional(*found);
}

void survey::allocate(const survey& sources, const indices& chosen, const maker& make,
                      const nb::list& results) {
  arrays_.reserve(sources.size());
  while (arrays_.size() < sources.size()) arrays_.push_back({.axes = axis_list(&arena_)});
  std::vector<std::int64_t> strides;
  const array* previous = nullptr;
  nb::object shape;
  nb::object steps;
  for (const std::size_t index : chosen) {
    const array& source = sources.at(index);
    if (previous == nullptr || previous->axes != source.axes) {
      strides_of_copy(source, strides);
      shape = tuple_of(source.axes | std::views::transform(&axis::extent));
      steps = tuple_of(strides);
      previous = &source;
    }
    const nb::object made = call(make.empty, shape, steps, make.dtype);
    locate(made, make.way, arrays_[index]);
    if (arrays_[index].device == host) ask_for_huge_pages(arrays_[index]);
    results[index] = made;
  }
}

std::vector<std::pair<std::size_t, std::size_t>> survey::same_bytes(const indices& chosen) const {
  // Dense arrays have the same bytes in any order of their axes. Others need the same axes.
  std::map<std::tuple<std::uintptr_t, std::int64_t, axis_list>, std::size_t> latest;
  std::vector<std::pair<std::size_t, std::size_t>> pairs;
  for (const std::size_t index : chosen) {
    const array& each = at(index);
    if (each.bytes() == 0) continue;
    const auto [entry, is_first] = latest.try_emplace(
        {each.address, each.bytes(), each.dense() ? axis_list() : each.axes}, index);
    if (!is_first) pairs.emplace_back(std::exchange(entry->second, index), index);
  }
  return pairs;
}

bool survey::any_pinned(const indices& chosen) const {
  const released_gil gil;
  return std::ranges::any_of(chosen, [this](std::size_t index) {
    return at(index).bytes() != 0 &&
           headrace::is_pinned(reinterpret_cast<void*>(at(index).address));
  });
}

void survey::await_writes(const indices& chosen) const {
  released_gil gil;
  for (const std::size_t index : chosen) {
    const auto span = at(index).span();
    gil.await([&] {
      return !headrace::has_pending_write(reinterpret_cast<void*>(span.first),
                                          span.second - span.first);
    });
  }
}

}  // namespace binding

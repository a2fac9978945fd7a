#include "survey.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <ranges>

#include "calls.hpp"
#include "protocols.hpp"

namespace binding {
namespace {

constexpr std::size_t mixer = 0x9e37'79b9'7f4a'7c15U;

/// Equal for arrays that may be tied. Without it, all the `x[:n * k:k]` would have one hash.
std::size_t layout_hash(const array& source) {
  std::size_t hash = 0;
  if (source.dense()) return hash;
  for (const axis& each : source.axes) {
    hash = (hash + static_cast<std::size_t>(each.extent)) * mixer;
    hash = (hash + static_cast<std::size_t>(each.stride)) * mixer;
  }
  return hash;
}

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

std::optional<std::size_t> survey::find_tie(const survey& sources, std::size_t index,
                                            const maker& make, std::size_t layout) {
  const array& source = sources.at(index);
  const auto bytes = static_cast<std::size_t>(source.bytes());
  const std::size_t hash = bytes == 0 || make.kind < 0
                               ? reinterpret_cast<std::uintptr_t>(sources.objects_[index].ptr())
                               : source.address + ((bytes + layout) * mixer);
  const auto [begin, end] = allocated_.equal_range(hash);
  for (const auto& [earlier, kind] : std::ranges::subrange(begin, end) | std::views::values) {
    const array& other = sources.at(earlier);
    if (kind != make.kind || other.address != source.address || other.bytes() != source.bytes()) {
      continue;
    }
    if (other.axes == source.axes || (!make.alias.is_none() && other.dense() && source.dense())) {
      return earlier;
    }
  }
  allocated_.emplace(hash, first_use{.index = index, .kind = make.kind});
  return {};
}

indices survey::allocate(const survey& sources, const indices& chosen, const maker& make,
                         const nb::list& results) {
  arrays_.reserve(sources.size());
  while (arrays_.size() < sources.size()) arrays_.push_back({.axes = axis_list(&arena_)});
  allocated_.reserve(sources.size());
  indices fresh;
  std::vector<std::int64_t> strides;
  const array* previous = nullptr;
  nb::object shape;
  nb::object steps;
  std::size_t layout = 0;
  for (const std::size_t index : chosen) {
    const array& source = sources.at(index);
    if (previous == nullptr || previous->axes != source.axes) {
      strides_of_copy(source, strides);
      shape = tuple_of(source.axes | std::views::transform(&axis::extent));
      steps = tuple_of(strides);
      layout = layout_hash(source);
      previous = &source;
    }
    nb::object made;
    if (const auto earlier = find_tie(sources, index, make, layout)) {
      made = results[*earlier];
      if (!make.alias.is_none() && !sources.objects_[*earlier].is(sources.objects_[index])) {
        made = call(make.alias, made, shape, steps);
      }
    } else {
      made = call(make.empty, shape, steps, make.dtype);
      locate(made, make.way, arrays_[index]);
      if (arrays_[index].device == host) ask_for_huge_pages(arrays_[index]);
      fresh.push_back(index);
    }
    results[index] = made;
  }
  return fresh;
}

}  // namespace binding

#include "results.hpp"

#include <ranges>

#include "calls.hpp"
#include "os.hpp"
#include "protocols.hpp"

namespace binding {
namespace {

/// Faulting in huge pages is a third faster. NumPy asks for them itself, but PyTorch does not.
void ask_for_huge_pages(const array& fresh) {
  const auto [low, high] = fresh.span();
  os::advise_huge_pages(low, high);
}

}  // namespace

nb::object result_maker::make(const array& source, nb::handle empty, nb::handle dtype,
                              array& made) {
  if (previous_ == nullptr || previous_->axes != source.axes ||
      previous_->item_bytes != source.item_bytes) {
    strides_of_copy(source, scratch_);
    shape_ = tuple_of(source.axes | std::views::transform(&axis::extent));
    strides_ = tuple_of(scratch_);
    previous_ = &source;
  }
  nb::object result = call(empty, shape_, strides_, dtype);
  locate(result, locator_, made);
  if (made.device == host) ask_for_huge_pages(made);
  return result;
}

}  // namespace binding

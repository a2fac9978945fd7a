#include "plan/batcher_plan.hpp"

#include <algorithm>

#include <headrace/key.hpp>

#include "base/fail.hpp"
#include "base/units.hpp"

namespace headrace::detail {

batcher_plan plan_batcher(const batcher_facts& facts) {
  constexpr std::size_t under_way = 16;  // Full batches, between the last push and the step.
  constexpr std::size_t most_bytes = 2 * GiB;
  if (facts.keys < 1 || facts.keys > most_keys) {
    fail(errc::invalid_argument, "keys is ", facts.keys, "; use 1 to ", most_keys);
  }
  const std::size_t full = facts.keys + under_way;
  const std::size_t batches = facts.keys + most_partial_batches + most_stepping_batches + full;
  const auto items_in = [&](std::size_t bytes) {
    return bytes / batches / array_alignment * array_alignment / facts.item_bytes;
  };

  const std::size_t usual =
      std::min(items_in(facts.pinned_limit_bytes != 0 ? facts.pinned_limit_bytes : 64 * MiB),
               2 * MiB / facts.item_bytes);
  const std::size_t items = facts.batch_items.value_or(std::max<std::size_t>(usual, 1));
  if (items_in(most_bytes) == 0) {
    fail(errc::invalid_argument, "items of ", facts.item_bytes, " bytes under ", facts.keys,
         " keys need more than 2 GiB of batches; use fewer keys, or a queue");
  }
  if (items < 1 || items > items_in(most_bytes)) {
    fail(errc::invalid_argument, "batch_items is ", items, "; for items of ", facts.item_bytes,
         " bytes under ", facts.keys, " keys, use 1 to ", items_in(most_bytes));
  }
  return {.batch_items = items,
          .batch_bytes = round_up(items * facts.item_bytes, array_alignment),
          .capacity = full * items,
          .batches = batches,
          .pinned = facts.pinned_limit_bytes != 0 &&
                    (facts.batch_items || items_in(facts.pinned_limit_bytes) != 0)};
}

}  // namespace headrace::detail

#include <headrace/regroup.cuh>

#include <algorithm>
#include <cstring>

#include "soak/gpu_work.hpp"

namespace {

struct low_bits {
  __host__ __device__ hr::item_key operator()(std::uint32_t item) const { return item % 8; }
};

}  // namespace

std::size_t regroup_trip(world& all, dice& choose, hr::stream_ref stream) {
  std::vector<std::uint32_t> items(choose.size_up_to(100'000));
  const std::size_t size = items.size() * sizeof items[0];
  std::memcpy(items.data(), &all.pool(1).plain[choose.below(all.largest)], size);
  std::vector<std::uint32_t> sorted(items.size());

  hr::regrouper<std::uint32_t> groups(items.size(), 8);
  hr::copy(groups.items().data(), items.data(), size, stream);
  groups.regroup(low_bits{}, stream);
  hr::copy(sorted.data(), groups.items().data(), size, stream);
  std::vector<std::uint32_t> expected;
  for (hr::item_key key = 0; key < 8; ++key) {
    for (const std::uint32_t item : items) {
      if (low_bits{}(item) == key) expected.push_back(item);
    }
  }
  all.expect(testing::AssertionResult(sorted == expected), "regrouping");
  return 2 * size;
}

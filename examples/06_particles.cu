// Particles fly, scatter and are absorbed. Each launch gets particles of one event only, and so
// does not diverge. First the host regroups them, and then the GPU does.
#include <headrace/headrace.hpp>
#include <headrace/regroup.cuh>

#include <algorithm>
#include <cstdint>
#include <iostream>
#include <stdexcept>
#include <vector>

namespace hr = headrace;

namespace {

enum event : hr::item_key { fly, scatter, events };

struct particle {
  std::uint32_t number = 0;
  std::uint32_t random = 0;
  std::uint32_t energy = 1000;
  std::uint32_t path = 0;

  bool operator==(const particle&) const = default;

  __host__ __device__ void undergo(hr::item_key what) {
    random = (random * 1664525) + 1013904223;
    if (what == fly) {
      path += random >> 24U;
    } else {
      energy /= 2 + (random >> 30U);
    }
  }
};

struct next_event {
  __host__ __device__ hr::item_key operator()(const particle& one) const {
    if (one.energy < 10) return hr::finished;
    return (one.random & 0x10000U) != 0 ? fly : scatter;
  }
};

__global__ void undergo(particle* all, std::size_t count, hr::item_key what) {
  const std::size_t at = (std::size_t{blockIdx.x} * blockDim.x) + threadIdx.x;
  if (at < count) all[at].undergo(what);
}

void launch(hr::stream_ref stream, hr::item_key what, std::span<particle> group) {
  if (group.empty()) return;
  undergo<<<(group.size() + 255) / 256, 256, 0, stream>>>(group.data(), group.size(), what);
}

std::vector<particle> regroup_on_host(const std::vector<particle>& born) {
  std::vector<particle> absorbed(born.size());
  const auto step = [&](hr::item_key /*last*/, const particle& one) {  // On many threads at once.
    const hr::item_key next = next_event{}(one);
    if (next == hr::finished) absorbed[one.number] = one;
    return next;
  };
  hr::batcher<particle> batcher(launch, step, {.keys = events});
  batcher.push(fly, born);  // Any thread may push more at any time.
  batcher.wait();
  return absorbed;
}

std::vector<particle> regroup_on_gpu(std::vector<particle> all) {
  const hr::stream stream;
  hr::regrouper<particle> groups(all.size(), events);  // All start under key 0.
  hr::copy(groups.items().data(), all.data(), groups.items().size_bytes(), stream);
  while (!groups.active().empty()) {
    for (const event what : {fly, scatter}) launch(stream, what, groups.group(what));
    groups.regroup(next_event{}, stream);
  }
  hr::copy(all.data(), groups.items().data(), groups.items().size_bytes(), stream);
  std::ranges::sort(all, {}, &particle::number);
  return all;
}

}  // namespace

int main() try {
  if (hr::is_emulated()) throw std::runtime_error("this example has kernels, and needs a real GPU");
  std::vector<particle> born(1'000'000);
  for (std::uint32_t nth = 0; nth < born.size(); ++nth) born[nth] = {.number = nth, .random = nth};

  std::vector<particle> expected = born;
  for (particle& one : expected) {
    for (hr::item_key what = fly; what != hr::finished; what = next_event{}(one)) one.undergo(what);
  }
  const bool same = regroup_on_host(born) == expected && regroup_on_gpu(born) == expected;
  std::cout << (same ? "Both ways agree with the CPU.\n" : "The results differ.\n");
  return same ? 0 : 1;
} catch (const std::exception& problem) {
  std::cerr << problem.what() << '\n';
  return 1;
}

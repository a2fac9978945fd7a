// Adds two vectors in ordinary memory, with the upload, the kernel and the download all at once.
#include <headrace/headrace.hpp>

#include <iostream>
#include <numeric>
#include <stdexcept>
#include <vector>

namespace hr = headrace;

namespace {
__global__ void add(int* c, const int* a, const int* b, std::size_t count) {
  const std::size_t at = (std::size_t{blockIdx.x} * blockDim.x) + threadIdx.x;
  if (at < count) c[at] = a[at] + b[at];
}
}  // namespace

int main() try {
  if (hr::is_emulated()) throw std::runtime_error("this example has kernels, and needs a real GPU");
  std::vector<int> a(50'000'001);
  std::iota(a.begin(), a.end(), 0);
  const std::vector<int> b(a.rbegin(), a.rend());
  std::vector<int> c(a.size());

  hr::pipeline sum(hr::in(a), hr::in(b), hr::out(c));
  const auto report = sum.run([](hr::stream_ref stream, auto a, auto b, auto c) {
    add<<<(c.size() + 255) / 256, 256, 0, stream>>>(c.data(), a.data(), b.data(), c.size());
  });

  std::cout << report << '\n';
  return c == std::vector<int>(c.size(), a.back()) ? 0 : 1;
} catch (const std::exception& problem) {
  std::cerr << problem.what() << '\n';
  return 1;
}

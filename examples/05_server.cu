// Sixteen threads serve requests with one GPU, and none of them calls CUDA.
#include <headrace/headrace.hpp>

#include <algorithm>
#include <atomic>
#include <future>
#include <iostream>
#include <memory>
#include <numeric>
#include <stdexcept>
#include <vector>

namespace hr = headrace;

namespace {

__global__ void scale(int* answer, const int* question, int factor, std::size_t count) {
  const std::size_t at = (std::size_t{blockIdx.x} * blockDim.x) + threadIdx.x;
  if (at < count) answer[at] = factor * question[at];
}

struct request {
  request(std::size_t size, int factor) : factor(factor), question(size), answer(size) {
    std::iota(question.begin(), question.end(), factor);
  }

  [[nodiscard]] hr::future submit_to(hr::queue& queue) {
    return queue.submit(hr::in(question), hr::out(answer),
                        [factor = factor](hr::stream_ref stream, auto in, auto out) {
                          scale<<<(in.size() + 255) / 256, 256, 0, stream>>>(out.data(), in.data(),
                                                                             factor, in.size());
                        });
  }

  [[nodiscard]] bool answered() const {
    return std::ranges::equal(question, answer,
                              [&](int asked, int got) { return got == factor * asked; });
  }

  int factor;
  std::vector<int> question;
  std::vector<int> answer;
};

}  // namespace

int main() try {
  if (hr::is_emulated()) throw std::runtime_error("this example has kernels, and needs a real GPU");
  constexpr int threads = 16;
  constexpr int requests_each = 500;
  std::atomic<int> right{0};
  hr::queue queue;

  // One large request is under way all the while. The small ones pass it.
  request large(100'000'000, 3);
  const hr::future large_done = large.submit_to(queue);

  const auto serve = [&](int thread) {
    for (int nth = 0; nth < requests_each; ++nth) {
      const auto next = std::make_shared<request>(1 + (nth * 7), thread);
      if (thread % 2 == 0) {  // Either wait for the answer,
        next->submit_to(queue).wait();
        if (next->answered()) ++right;
      } else {  // or be called when it is there.
        next->submit_to(queue).then([next, &right](const std::exception_ptr& failure) {
          if (!failure && next->answered()) ++right;
        });
      }
    }
  };
  std::vector<std::future<void>> serving(threads);
  for (int thread = 0; thread < threads; ++thread) {
    serving[thread] = std::async(std::launch::async, serve, thread);
  }
  for (auto& each : serving) each.get();
  large_done.wait();
  queue.wait();

  std::cout << right << " small requests were answered.\n";
  return right == threads * requests_each && large.answered() ? 0 : 1;
} catch (const std::exception& problem) {
  std::cerr << problem.what() << '\n';
  return 1;
}

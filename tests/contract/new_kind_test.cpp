/// The worked example of docs/development/architecture.md: a kind of copy that the library does not
/// have.
#include <numeric>
#include <system_error>
#include <vector>

#include "copies/copy_call.hpp"
#include "engine/plain_sides.hpp"
#include "memory/classify.hpp"
#include "support/routes.hpp"

namespace {

namespace core = hr::detail;

/// Stages the numbers 0, 1, 2, ..., which are in no memory. It fails from `fail_at` on.
class counting_side final : public core::host_side {
 public:
  counting_side(std::size_t count, std::size_t fail_at) : count_(count), fail_at_(fail_at) {}

  [[nodiscard]] core::host_traits traits() const noexcept override {
    return {.bytes = count_ * sizeof(std::uint32_t)};
  }

  std::error_code move(core::extent range, std::byte* staged,
                       core::store_to /*target*/) const noexcept override {
    const std::size_t first = range.offset / sizeof(std::uint32_t);
    const std::span numbers(reinterpret_cast<std::uint32_t*>(staged),
                            range.size / sizeof(std::uint32_t));
    if (first + numbers.size() > fail_at_) return std::make_error_code(std::errc::io_error);
    std::iota(numbers.begin(), numbers.end(), static_cast<std::uint32_t>(first));
    return {};
  }

 private:
  std::size_t count_;
  std::size_t fail_at_;
};

hr::transfer upload_numbers(const core::copy_call& call, std::byte* dst, std::size_t count,
                            std::size_t fail_at = SIZE_MAX) {
  const std::size_t size = count * sizeof(std::uint32_t);
  return call.run(size, [&] {
    const int gpu = core::classify("dst", dst, size).gpu;
    const core::part whole{
        .info = {.dir = core::direction::upload, .work = size},
        .make_sides = [&](const core::kernel_set* /*kernels*/, core::counters& /*counts*/) {
          return core::side_pair{
              .host = std::make_unique<counting_side>(count, fail_at),
              .device = std::make_unique<core::plain_device_side>(core::direction::upload, dst)};
        }};
    return call.submit(gpu, call.request_on(gpu), {&whole, 1});
  });
}

class NewKind : public by_route {
 protected:
  core::copy_call call{
      .name = "upload_numbers", .stream = stream, .async = GetParam().async, .chosen = &engine};

  void expect_numbers(std::size_t count) {
    std::vector<std::uint32_t> expected(count);
    std::iota(expected.begin(), expected.end(), 0);
    guarded_device device(count * sizeof(std::uint32_t));
    queue_slow_work(stream);
    upload_numbers(call, device.data(), count).wait();
    stream.synchronize();
    EXPECT_TRUE(device.holds(std::as_bytes(std::span(expected)))) << count << " numbers";
  }
};
FOR_ALL_ROUTES(NewKind);

TEST_P(NewKind, RunsOnEveryRoute) {
  for (const std::size_t count : {1_uz, 20'000_uz, 1'234'567_uz}) expect_numbers(count);
}

TEST_P(NewKind, ReportsAnErrorOfItsHostSideAndLeavesTheEngineUsable) {
  guarded_device device(8 * MiB);
  for (const std::size_t fail_at : {0_uz, MiB, (2 * MiB) - 1}) {
    queue_slow_work(stream);
    EXPECT_TRUE(throws(hr::errc::device_failure, "Input/output error",
                       [&] { upload_numbers(call, device.data(), 2 * MiB, fail_at).wait(); }));
    expect_numbers(700'000);
  }
}

}  // namespace

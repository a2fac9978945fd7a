#include "copies/batch/batch_sides.hpp"

#include <cstdint>
#include <utility>

#include "copies/piece_queue.hpp"
#include "cpu/scattered_copy.hpp"
#include "memory/prefaulter.hpp"
#include "plan/staging_plan.hpp"

namespace headrace::detail {
namespace {

class batch_host_side final : public host_side {
 public:
  batch_host_side(direction dir, std::shared_ptr<const staged_runs> runs)
      : dir_(dir), runs_(std::move(runs)), traits_{.bytes = runs_->bytes()} {
    const std::size_t count = runs_->host.size();
    // A batch of long runs is planned as a plain copy, which needs half as many threads.
    if (const std::size_t mean_bytes = traits_.bytes / count; mean_bytes < slot_bytes) {
      traits_.work += count * jump_work(mean_bytes);
    }
    if (dir == direction::download && looks_untouched(runs_->host)) traits_.untouched = runs_->host;
  }

  [[nodiscard]] host_traits traits() const noexcept override { return traits_; }

  std::error_code move(extent range, std::byte* staged, store_to target) const noexcept override {
    run_cursor host(runs_->host, range.offset);
    if (dir_ == direction::upload) {
      gather_bytes(staged, host, range.size, stepwise_target(target, traits_.work, traits_.bytes));
    } else {
      scatter_bytes(host, staged, range.size, target);
    }
    return {};
  }

  [[nodiscard]] std::span<std::byte> unchanged_at(std::size_t offset) const noexcept override {
    const strided_run rest = run_cursor(runs_->host, offset).next_run(SIZE_MAX);
    return {rest.data, rest.item_bytes};
  }

 private:
  direction dir_;
  std::shared_ptr<const staged_runs> runs_;
  host_traits traits_;
};

class batch_device_side final : public device_side {
 public:
  batch_device_side(direction dir, std::shared_ptr<const staged_runs> runs,
                    const kernel_set* kernels, counters& counts) noexcept
      : dir_(dir), runs_(std::move(runs)), kernels_(kernels), counts_(counts) {}

  void enqueue(extent range, staged_at staged, stream_handle stream) const override {
    piece_queue pieces(dir_, staged, kernels_, counts_, stream);
    run_cursor device(runs_->device, range.offset);
    for (std::size_t done = 0; done < range.size;) {
      const std::size_t run_bytes = device.run_bytes();
      const strided_run next = device.next_run(range.size - done);
      pieces.add(piece_between(dir_, staged.on_host + done, next.data, next.item_bytes), run_bytes);
      done += next.item_bytes;
    }
    pieces.flush();
  }

 private:
  direction dir_;
  std::shared_ptr<const staged_runs> runs_;
  const kernel_set* kernels_;
  counters& counts_;
};

}  // namespace

side_pair make_batch_sides(direction dir, const std::shared_ptr<const staged_runs>& runs,
                           const kernel_set* kernels, counters& counts) {
  return {.host = std::make_unique<batch_host_side>(dir, runs),
          .device = std::make_unique<batch_device_side>(dir, runs, kernels, counts)};
}

}  // namespace headrace::detail

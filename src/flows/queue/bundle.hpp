#pragma once

#include <cstddef>
#include <vector>

#include "engine/counters.hpp"
#include "flows/common/gpu_access.hpp"
#include "flows/queue/job.hpp"
#include "flows/queue/launcher.hpp"
#include "kernels/kernel_set.hpp"
#include "ring/side.hpp"

namespace headrace::detail {

/// Small jobs that are sent together: one upload of all their inputs, their launches, and one
/// download. The arrays lie in the order in, inout, out, at the same offsets on the host and the
/// GPU. After them come, on the host, the data of plain copy jobs, which a kernel scatters or
/// gathers; and on the GPU, the arrays of jobs that are in place.
class bundle {
 public:
  static constexpr std::size_t bytes = 2 * MiB;
  /// A larger job goes alone, through the engine.
  static constexpr std::size_t most_job_bytes = bytes / 2;

  struct memory {
    staged_at staged{};
    std::byte* on_gpu = nullptr;
  };

  bundle(const gpu_access& gpu, const memory& buffers, const kernel_set* kernels, counters& counts,
         bool capture);

  /// Takes jobs from the front of a list. Returns how many groups of host copies stage the inputs.
  std::size_t take_jobs(job_list& waiting) noexcept;
  /// Runs one group of the host copies that `take_jobs` or `list_outputs` has listed. Any thread
  /// may call it.
  void copy_group(std::size_t group) const noexcept;
  void send() noexcept;
  [[nodiscard]] bool returned() noexcept { return stream_.ended(); }
  /// Call once `returned`. Returns how many groups of host copies deliver the outputs.
  std::size_t list_outputs() noexcept;
  /// Returns the jobs, which have ended, and leaves the bundle empty.
  job_list release_jobs() noexcept;

 private:
  void add_host_copy(void* dst, const void* src, std::size_t size) noexcept;
  std::size_t close_group() noexcept;
  void queue_copies(job::kind what, direction dir);
  void queue_arrays_in_place(direction dir);

  struct member {
    job* taken = nullptr;
    std::byte* staged = nullptr;  // Only for a plain copy job.
  };

  fenced_stream stream_;
  launcher launcher_;
  memory memory_;
  const kernel_set* kernels_;
  counters& counts_;
  std::vector<member> members_;
  std::vector<job*> to_launch_;
  extent uploaded_{};
  extent downloaded_{};
  // Set if the launches may have queued a host function. It could still fail the jobs, whose
  // outputs must then stay unchanged. So even the jobs that are in place download into staging
  // memory.
  bool stages_all_outputs_ = false;

  bool filling_ = true;
  std::vector<piece> host_copies_;
  std::vector<std::size_t> group_ends_;  // Indices into `host_copies_`.
  std::size_t open_group_bytes_ = 0;
};

}  // namespace headrace::detail

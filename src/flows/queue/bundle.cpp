#include "flows/queue/bundle.hpp"

#include <algorithm>
#include <array>

#include "copies/piece_queue.hpp"
#include "cpu/copy_loops.hpp"
#include "plan/pieces.hpp"

namespace headrace::detail {
namespace {

constexpr std::size_t most_members = 512;
constexpr std::size_t group_bytes = 32 * KiB;
/// Every array takes at least `array_alignment` bytes, and long ones are cut into several copies.
constexpr std::size_t most_host_copies =
    (bundle::bytes / array_alignment) + (bundle::bytes / group_bytes);

struct role_counts {
  std::size_t& operator[](operand_role role) { return counts[static_cast<std::size_t>(role)]; }
  std::array<std::size_t, 3> counts{};
};

}  // namespace

bundle::bundle(const gpu_access& gpu, const memory& buffers, const kernel_set* kernels,
               counters& counts, bool capture)
    : stream_(gpu), launcher_(gpu, capture), memory_(buffers), kernels_(kernels), counts_(counts) {
  to_launch_.reserve(launcher::most_jobs);
  members_.reserve(most_members);
  host_copies_.reserve(most_host_copies);
  group_ends_.reserve((bytes / group_bytes) + 1);
}

std::size_t bundle::take_jobs(job_list& waiting) noexcept {
  using enum operand_role;
  role_counts sizes;
  std::size_t used = 0;
  to_launch_.clear();
  while (!waiting.empty() && used + waiting.front().bytes <= bytes &&
         to_launch_.size() < launcher::most_jobs && members_.size() < most_members) {
    job& next = waiting.pop_front();
    members_.push_back({.taken = &next});
    used += next.bytes;
    if (!next.body) continue;
    to_launch_.push_back(&next);
    if (next.in_place) continue;
    for (const job_array& array : next.body->arrays()) {
      sizes[array.role] += round_up(array.bytes, array_alignment);
    }
  }
  uploaded_ = {.offset = 0, .size = sizes[in] + sizes[inout]};
  downloaded_ = {.offset = sizes[in], .size = sizes[inout] + sizes[out]};

  role_counts next_offsets;
  next_offsets[inout] = downloaded_.offset;
  next_offsets[out] = uploaded_.end();
  std::size_t next_other = downloaded_.end();
  filling_ = true;
  host_copies_.clear();
  group_ends_.clear();
  for (auto& [taken, staged] : members_) {
    if (!taken->body) {
      staged = memory_.staged.on_host + std::exchange(next_other, next_other + taken->bytes);
      if (taken->what == job::kind::upload) {
        add_host_copy(staged, taken->copy.src, taken->copy.bytes);
      }
      continue;
    }
    for (job_array& array : taken->body->arrays()) {
      std::size_t& offset = taken->in_place ? next_other : next_offsets[array.role];
      array.on_gpu = memory_.on_gpu + offset;
      if (array.role != operand_role::out && !taken->in_place) {
        add_host_copy(memory_.staged.on_host + offset, array.host, array.bytes);
      }
      offset += round_up(array.bytes, array_alignment);
    }
  }
  return close_group();
}

void bundle::add_host_copy(void* dst, const void* src, std::size_t size) noexcept {
  for (std::size_t at = 0; at < size; at += group_bytes) {
    const std::size_t length = std::min(group_bytes, size - at);
    host_copies_.push_back({.dst = static_cast<std::byte*>(dst) + at,
                            .src = static_cast<const std::byte*>(src) + at,
                            .bytes = length});
    open_group_bytes_ += length;
    if (open_group_bytes_ >= group_bytes) close_group();
  }
}

std::size_t bundle::close_group() noexcept {
  if (std::exchange(open_group_bytes_, 0) != 0) group_ends_.push_back(host_copies_.size());
  return group_ends_.size();
}

void bundle::copy_group(std::size_t group) const noexcept {
  const copy_loop copy = best_copy_loop(filling_ ? store_to::memory : store_to::private_cache);
  for (std::size_t nth = group == 0 ? 0 : group_ends_[group - 1]; nth < group_ends_[group]; ++nth) {
    const piece& each = host_copies_[nth];
    copy(static_cast<std::byte*>(each.dst), static_cast<const std::byte*>(each.src), each.bytes);
  }
  fence_stores();
}

void bundle::queue_copies(job::kind what, direction dir) {
  const auto is_wanted = [what](const member& each) { return each.taken->what == what; };
  if (std::ranges::none_of(members_, is_wanted)) return;
  piece_queue merged(dir, memory_.staged, kernels_, counts_, stream_.get());
  for (const member& each : members_) {
    if (!is_wanted(each)) continue;
    piece next = each.taken->copy;
    if (what == job::kind::upload) next.src = each.staged;
    if (what == job::kind::download) next.dst = each.staged;
    if (each.taken->kernels_reach && memory_.staged.on_device != nullptr) {
      merged.add(next, next.bytes);
    } else {
      each.taken->failure =
          failure_of([&] { the_driver().copy(next.dst, next.src, next.bytes, stream_.get()); });
    }
  }
  merged.flush();
}

void bundle::queue_arrays_in_place(direction dir) {
  const auto skipped = dir == direction::upload ? operand_role::out : operand_role::in;
  for (job* each : to_launch_) {
    if (!each->in_place || each->failure) continue;
    for (const job_array& array : each->body->arrays()) {
      if (array.role == skipped || array.bytes == 0) continue;
      auto* const on_gpu = static_cast<std::byte*>(array.on_gpu);
      const bool staged = dir == direction::download && stages_all_outputs_;
      std::byte* const host = staged ? memory_.staged.on_host + (on_gpu - memory_.on_gpu)
                                     : static_cast<std::byte*>(array.host);
      const piece next = piece_between(dir, host, on_gpu, array.bytes);
      the_driver().copy(next.dst, next.src, next.bytes, stream_.get());
    }
  }
}

void bundle::send() noexcept {
  stream_.send([&] {
    driver& device = the_driver();
    if (uploaded_.size != 0) {
      device.copy(memory_.on_gpu, memory_.staged.on_host, uploaded_.size, stream_.get());
    }
    queue_copies(job::kind::upload, direction::upload);
    queue_copies(job::kind::other_copy, direction::upload);
    queue_copies(job::kind::download, direction::download);
    queue_arrays_in_place(direction::upload);
    const std::uintptr_t host_calls = host_calls_so_far();
    launcher_.launch(to_launch_, stream_.get());
    stages_all_outputs_ = host_calls_so_far() != host_calls;
    queue_arrays_in_place(direction::download);
    if (downloaded_.size != 0) {
      device.copy(memory_.staged.on_host + downloaded_.offset, memory_.on_gpu + downloaded_.offset,
                  downloaded_.size, stream_.get());
    }
  });
}

std::size_t bundle::list_outputs() noexcept {
  filling_ = false;
  host_copies_.clear();
  group_ends_.clear();
  for (const auto& [taken, staged] : members_) {
    stream_.propagate_error(taken->failure);
    if (taken->failure) continue;
    if (taken->what == job::kind::download) {
      add_host_copy(taken->copy.dst, staged, taken->copy.bytes);
    }
    if (!taken->body || (taken->in_place && !stages_all_outputs_)) continue;
    for (const job_array& array : taken->body->arrays()) {
      const auto offset = static_cast<std::byte*>(array.on_gpu) - memory_.on_gpu;
      if (array.role != operand_role::in) {
        add_host_copy(array.host, memory_.staged.on_host + offset, array.bytes);
      }
    }
  }
  return close_group();
}

job_list bundle::release_jobs() noexcept {
  job_list ended;
  for (const member& each : members_) ended.push_back(*each.taken);
  members_.clear();
  return ended;
}

}  // namespace headrace::detail

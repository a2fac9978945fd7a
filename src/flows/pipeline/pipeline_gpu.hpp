#pragma once

#include <array>
#include <memory>
#include <vector>

#include "flows/pipeline/pipeline_log.hpp"
#include "flows/pipeline/pipeline_slots.hpp"

namespace headrace::detail {

/// The GPU's half of a run. Its streams wait only for events that are recorded already, so no
/// callback can deadlock them. The context must stay entered while this object is in use.
class pipeline_gpu {
 public:
  pipeline_gpu(const pipeline_slots& slots, pipeline_log& log);

  /// Queues a chunk's upload or its download.
  void copy(gpu_stage which, const chunk& current);
  void launch(const chunk& current);

  [[nodiscard]] bool computed(std::size_t chunk) const;
  /// Whether the download has ended. A true result logs the chunk's times, so do not ask again.
  [[nodiscard]] bool try_finish(std::size_t chunk);
  /// After a failure, waits until the GPU no longer uses any host memory.
  void drain() noexcept;

 private:
  [[nodiscard]] event_handle end_of(gpu_stage which, std::size_t chunk) const {
    return resources_.events(chunk, which).end.get();
  }
  /// The end events of this chunk's previous stage and of this stage's previous chunk, or nulls.
  [[nodiscard]] std::array<event_handle, 2> predecessors(gpu_stage which, std::size_t chunk) const;
  [[nodiscard]] double busy_seconds(gpu_stage which, std::size_t chunk) const;
  /// Queues `work` on a stage's stream, after the chunk's previous stage.
  template <class Work>
  void queue_stage(gpu_stage which, std::size_t chunk, const Work& work);
  void queue_copies(gpu_stage which, const chunk& current);

  const pipeline_slots& slots_;
  pipeline_resources& resources_;
  pipeline_log& log_;
  std::array<bool, gpu_stages> used_{false, true, false};
  std::vector<std::vector<std::unique_ptr<transfer_state>>> transfers_;  // By slot.
  std::vector<piece> pieces_;
  std::vector<view> views_;
};

}  // namespace headrace::detail

#pragma once

#include <memory>
#include <span>

#include "copies/copy_call.hpp"
#include "plan/batch_routes.hpp"

namespace headrace::detail {

/// A batch that has passed its checks, and is sorted into routes. A `batch_plan` holds one.
struct checked_batch {
  batch_routes routes{};
  int gpu = 0;
  context ctx{};              ///< The context in which the memory was classified.
  bool kernels_reach = true;  ///< Kernels can use the GPU's side of all staged pieces.
  bool managed = false;
  bool stages_pinned = false;  ///< The source of a staged piece starts in pinned memory.
  bool guessed = false;        ///< Pinned sources may have been taken for pageable ones.
  extent direct_host_reads{};
  extent direct_host_writes{};

  /// Null if the plan has nothing to copy.
  static const std::shared_ptr<const checked_batch>& of(const batch_plan& plan) noexcept {
    return plan.checked_;
  }
};

/// How the caller will copy a batch.
struct batch_use {
  bool once;     ///< Only once, so exact answers about pageable memory may be traded for speed.
  bool kernels;  ///< With kernels, if the engine allows them too.
};

/// Null if there is nothing to copy.
std::shared_ptr<const checked_batch> check_batch(std::span<const piece> pieces,
                                                 const copy_call& call, batch_use use);

}  // namespace headrace::detail

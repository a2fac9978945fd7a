/// Sorts the pieces of a batch into routes, and merges neighbours.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include <headrace/batch.hpp>

#include "base/cursors.hpp"
#include "plan/pieces.hpp"
#include "plan/route.hpp"

namespace headrace::detail {

enum class piece_kind : std::uint8_t {
  empty,
  pageable_upload,
  pageable_download,
  pinned_upload,
  pinned_download,
  within_gpu,
  // A kernel should not or cannot copy these: they are between GPUs, or on managed memory.
  driver_only_to_gpu,
  driver_only_to_host,
};

struct piece_info {
  piece_kind kind = piece_kind::empty;
  /// Either side is the first byte of an allocation. Such a piece is not merged with its neighbour,
  /// because one driver copy cannot span two allocations.
  bool starts_allocation = false;
};

/// The pageable pieces of one direction, back to back. Each side merges its own neighbours.
struct staged_runs {
  std::vector<run> host{};
  std::vector<run> device{};
  bool wants_kernel = false;
  extent host_span{};  ///< Addresses that hold all the host's runs.

  [[nodiscard]] std::size_t bytes() const { return host.empty() ? 0 : host.back().end; }
};

/// Pieces that need no staging, and that all write the same side.
struct direct_pieces {
  std::vector<piece> short_pieces{};  ///< For a kernel, or else for the copy engine.
  std::vector<piece> by_driver{};
  std::size_t bytes = 0;
};

struct batch_routes {
  staged_runs uploads{};
  staged_runs downloads{};
  direct_pieces to_gpu{};
  direct_pieces to_host{};
};

/// Throws if a piece writes what another one reads or writes, and names both. Without
/// `kernels`, the pieces are always sorted by address, so that they can share DMAs.
batch_routes route_batch(std::span<const piece> pieces, std::span<const piece_info> info,
                         bool kernels);

}  // namespace headrace::detail

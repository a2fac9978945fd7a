/// How a pipeline cuts its operands into chunks, and where it keeps them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include <headrace/operand.hpp>
#include <headrace/pipeline_report.hpp>

#include "base/units.hpp"

namespace headrace::detail {

inline constexpr int most_chunks_in_flight = 64;
/// No memory is larger than this. Below it, the sizes of all slots cannot overflow.
inline constexpr std::size_t largest_slot_bytes = std::size_t{1} << 48U;

enum class column_kind {
  pinned,
  pageable,
  left_to_driver,  ///< Managed memory, or any on a host that is coherent with the GPU.
  streamed,        ///< A source or a sink.
  reformatted,     ///< An array whose layout or type differs from that on the GPU.
};

/// A *column* is one operand of a pipeline.
struct column_info {
  column_kind kind = column_kind::pageable;
  std::size_t row_bytes = 0;  ///< On the GPU.
  std::size_t host_row_bytes = 0;
  std::size_t halo_rows = 0;

  /// The bytes of both halos of one chunk.
  [[nodiscard]] std::size_t halo_bytes() const noexcept { return 2 * halo_rows * row_bytes; }
};

struct pipeline_info {
  std::span<const column_info> columns{};
  std::optional<std::size_t> rows{};  ///< Empty with a source.
  std::size_t written_halo_rows = 0;  ///< The widest halo of an array that the run also writes.
  bool host_stage = false;
  bool serves_in_issue_order = false;
  std::size_t pinned_limit_bytes = 0;

  // The user's choices.
  std::optional<std::size_t> chunk_bytes{};
  std::optional<int> chunks_in_flight{};
  std::optional<issue_order> order{};
};

/// Each chunk in flight has a *slot*: GPU memory for every column, and host memory for some.
struct column_plan {
  std::size_t gpu_offset = 0;
  std::optional<std::size_t> host_offset{};
  bool by_engine = false;  ///< The host memory is not pinned, so the engine copies it.
  /// The column's *padding* is the halo's rows before the array's start, and then those after its
  /// end. This is its place in the host memory that follows the slots.
  std::size_t padding_offset = 0;
};

struct pipeline_plan {
  std::size_t chunk_rows = 0;
  std::size_t slots = 0;
  issue_order order = issue_order::early_downloads;
  std::vector<column_plan> columns{};
  std::size_t gpu_slot_bytes = 0;
  std::size_t host_slot_bytes = 0;
  std::size_t padding_bytes = 0;
  bool pinned = true;  ///< The host memory is pinned.

  /// All the memory for one GPU.
  [[nodiscard]] std::size_t gpu_bytes() const noexcept { return slots * gpu_slot_bytes; }
  [[nodiscard]] std::size_t host_bytes() const noexcept {
    return (slots * host_slot_bytes) + padding_bytes;
  }
};

/// Slots that would exceed the pinned limit are not pinned. Pageable arrays then go through the
/// engine's lanes, which is as fast for such large chunks.
pipeline_plan plan_pipeline(const pipeline_info& info);

/// A chunk with its halo, as three consecutive parts.
struct row_window {
  std::size_t before = 0;  ///< How many rows lie before the array's start.
  extent inside{};         ///< The rows of the array.
  std::size_t after = 0;   ///< How many rows lie after its end.
};

row_window window_of(const chunk& current, std::size_t halo_rows, std::size_t array_rows);

/// The row of an array that stands for `row`, which is outside of it. Empty for a row of zeros.
std::optional<std::size_t> row_for(std::int64_t row, std::size_t array_rows, boundary ends);

}  // namespace headrace::detail

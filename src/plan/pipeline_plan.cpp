#include "plan/pipeline_plan.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/fail.hpp"

namespace headrace::detail {
namespace {

bool needs_host_slot(const column_info& column) {
  return column.kind == column_kind::streamed || column.kind == column_kind::reformatted;
}

bool wants_host_slot(const column_info& column) {
  return needs_host_slot(column) || column.kind == column_kind::pageable;
}

/// Sums over the columns. They stop just above `largest_slot_bytes`.
struct row_sizes {
  explicit row_sizes(std::span<const column_info> columns) {
    const auto add = [](std::size_t& sum, std::size_t bytes) {
      sum = std::min(sum + bytes, largest_slot_bytes + 1);
    };
    for (const column_info& column : columns) {
      add(all, column.row_bytes);
      add(widest, std::max(column.row_bytes, column.host_row_bytes));
      add(staged, wants_host_slot(column) ? column.row_bytes : 0);
      add(halos, column.halo_bytes());
    }
  }

  std::size_t all = 0;     ///< The bytes of one row.
  std::size_t widest = 0;  ///< The same with each column in the wider of its two types.
  std::size_t staged = 0;  ///< The bytes of one row that go through a slot on the host.
  std::size_t halos = 0;   ///< The bytes of one chunk's halos.
};

/// With chunks this large the gaps no longer matter, but the GPU memory of each slot does.
constexpr std::size_t large_chunk_bytes = 256 * MiB;

/// The number of slots: one for each stage that a chunk passes, and a spare one for the time that
/// the host needs to notice a free slot.
std::size_t choose_depth(const pipeline_info& info, issue_order order, bool staged) {
  if (info.chunks_in_flight) return static_cast<std::size_t>(*info.chunks_in_flight);
  return 4U + (staged || info.host_stage ? 2U : 0U) +
         (order == issue_order::late_downloads ? 1U : 0U);
}

/// Small chunks lose a gap on the link each. Large ones lose because nothing overlaps the first
/// upload and the last download. The sum of both losses is least at the geometric mean of the total
/// size and the bytes that one gap could have moved.
std::size_t best_chunk_bytes(std::optional<std::size_t> rows, std::size_t row_bytes) {
  constexpr double gap_bytes = 384 * KiB;
  constexpr double most_bytes = 32 * MiB;
  if (!rows) return 8 * MiB;
  const double whole = static_cast<double>(*rows) * static_cast<double>(row_bytes);
  return static_cast<std::size_t>(
      std::clamp(std::sqrt(whole * gap_bytes), 2 * gap_bytes, most_bytes));
}

std::size_t choose_rows(const pipeline_info& info, const row_sizes& bytes, std::size_t depth) {
  if (info.chunk_bytes) return *info.chunk_bytes / bytes.all;
  std::size_t rows = best_chunk_bytes(info.rows, bytes.widest) / bytes.all;
  const std::size_t overhead = 2 * ((info.columns.size() * array_alignment) + bytes.halos);
  if (const std::size_t room = info.pinned_limit_bytes / depth;
      bytes.staged != 0 && room > overhead) {
    rows = std::min(rows, (room - overhead) / bytes.staged);
  }
  // Halos cross the link again with each chunk, so they should be a small part of it.
  rows = std::max(rows, std::min(8 * bytes.halos, large_chunk_bytes) / bytes.all);
  // Round numbers keep the chunks' addresses aligned, and the blocks of a kernel full.
  const std::size_t unit = std::clamp<std::size_t>(std::bit_floor(rows / 16), 1, 4096);
  return rows / unit * unit;
}

void lay_out(pipeline_plan& plan, std::span<const column_info> columns) {
  plan.columns.clear();
  plan.gpu_slot_bytes = plan.host_slot_bytes = plan.padding_bytes = 0;
  for (const column_info& column : columns) {
    const std::size_t bytes =
        round_up((plan.chunk_rows * column.row_bytes) + column.halo_bytes(), array_alignment);
    const bool in_slot = plan.pinned ? wants_host_slot(column) : needs_host_slot(column);
    plan.columns.push_back(
        {.gpu_offset = plan.gpu_slot_bytes,
         .host_offset = in_slot ? std::optional(plan.host_slot_bytes) : std::nullopt,
         .by_engine = in_slot ? !plan.pinned : column.kind != column_kind::pinned,
         .padding_offset = plan.padding_bytes});
    plan.gpu_slot_bytes += bytes;
    if (in_slot) plan.host_slot_bytes += bytes;
    plan.padding_bytes += round_up(column.halo_bytes(), array_alignment);
  }
}

}  // namespace

pipeline_plan plan_pipeline(const pipeline_info& info) {
  const row_sizes bytes(info.columns);
  pipeline_plan plan{.order = info.order.value_or(info.serves_in_issue_order
                                                      ? issue_order::late_downloads
                                                      : issue_order::early_downloads)};
  plan.slots = choose_depth(info, plan.order, bytes.staged != 0);
  // A chunk is written only once the halos that overlap it are read. With so many rows, those
  // belong to its two neighbours, and two slots suffice.
  const std::size_t fewest_rows = std::max<std::size_t>(1, info.written_halo_rows);
  plan.chunk_rows = std::min(std::max(fewest_rows, choose_rows(info, bytes, plan.slots)),
                             info.rows.value_or(SIZE_MAX));
  if (bytes.halos > largest_slot_bytes || plan.chunk_rows > largest_slot_bytes / bytes.all) {
    fail(errc::invalid_argument, "a chunk of ", plan.chunk_rows, " rows of ", bytes.all,
         " bytes is larger than any memory; use a smaller chunk_bytes or halo, or shorter rows");
  }
  if (!info.chunks_in_flight && plan.chunk_rows * bytes.all > large_chunk_bytes) plan.slots = 3;
  if (info.written_halo_rows != 0) plan.slots = std::max<std::size_t>(plan.slots, 2);
  if (info.rows) plan.slots = std::min(plan.slots, divide_up(*info.rows, plan.chunk_rows));

  lay_out(plan, info.columns);
  if (plan.host_bytes() > info.pinned_limit_bytes) {
    plan.pinned = false;
    lay_out(plan, info.columns);
  }
  return plan;
}

row_window window_of(const chunk& current, std::size_t halo_rows, std::size_t array_rows) {
  const std::size_t end = current.first_row + current.rows;
  const std::size_t earlier = std::min(halo_rows, current.first_row);
  const std::size_t later = std::min(halo_rows, array_rows - end);
  return {.before = halo_rows - earlier,
          .inside = {.offset = current.first_row - earlier, .size = earlier + current.rows + later},
          .after = halo_rows - later};
}

std::optional<std::size_t> row_for(std::int64_t row, std::size_t array_rows, boundary ends) {
  const auto rows = static_cast<std::int64_t>(array_rows);
  if (ends == boundary::zero) return {};
  if (ends == boundary::clamp) return row < 0 ? 0 : array_rows - 1;
  // Mirrored rows run back after the end. With `reflect`, they skip the last row and the first.
  const std::int64_t skipped = ends == boundary::reflect ? 1 : 0;
  const std::int64_t period =
      std::max<std::int64_t>(1, ends == boundary::wrap ? rows : 2 * (rows - skipped));
  const std::int64_t phase = ((row % period) + period) % period;
  return static_cast<std::size_t>(phase < rows ? phase : period - phase - 1 + skipped);
}

}  // namespace headrace::detail

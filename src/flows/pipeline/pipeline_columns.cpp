#include "flows/pipeline/pipeline_columns.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <string>
#include <utility>

#include "base/fail.hpp"
#include "copies/array/array_sides.hpp"
#include "copies/array/checked_pair.hpp"
#include "engine/plain_sides.hpp"
#include "flows/common/arguments.hpp"
#include "plan/array_geometry.hpp"

namespace headrace::detail {
namespace {

constexpr std::size_t most_operands = 1024;

/// Describes a dense array whose address does not matter.
checked_array check_dense(const char* name, dtype type, const dims& shape) {
  alignas(array_alignment) static const char any_address = 0;
  checked_array dense = check_view(name, {&any_address, type, shape});
  dense.name = "";  // The result may outlive `name`.
  return dense;
}

checked_array check_row(const std::string& name, dtype type, const dims& shape) {
  const checked_array row = check_dense(name.c_str(), type, shape);
  if (row.span.size == 0) {
    fail(errc::invalid_argument, name, " has empty rows, of shape ", to_text(shape));
  }
  return row;
}

dims without_first(const dims& values) {
  return std::span(values.begin() + 1, values.end());
}

column check_streamed(const std::string& name, const any_operand& given) {
  if (given.role != (given.source ? operand_role::in : operand_role::out) ||
      (given.source && given.sink)) {
    fail(errc::invalid_argument, name,
         " must be either a source that is read or a sink that is written");
  }
  const dims& shape = given.array.shape();
  if (shape.size() == dims::most) {
    fail(errc::invalid_argument, name, " has rows of 8 dimensions; merge some of them");
  }
  if (given.halo_rows != 0 || given.gpu_type.value_or(given.array.type()) != given.array.type()) {
    fail(errc::invalid_argument, name,
         " is a source or a sink, and only arrays have halos or are converted; map the file");
  }
  return {.operand = &given, .row = check_row(name, given.array.type(), shape)};
}

void check_halo(const std::string& name, const column& checked) {
  const std::size_t rows = checked.halo_rows();
  if (rows != 0 && !checked.uploaded()) {
    fail(errc::invalid_argument, name, " is an output, and only inputs have halos");
  }
  if (rows > largest_slot_bytes / checked.row_bytes()) {
    fail(errc::invalid_argument, name, " has a halo of ", static_cast<std::int64_t>(rows),
         " rows, which is negative or larger than any memory");
  }
  if (checked.operand->ends > boundary::reflect) {
    fail(errc::invalid_argument, name, " has boundary ", static_cast<int>(checked.operand->ends),
         ", which is no hr::boundary");
  }
}

column check_array(const std::string& name, const any_operand& given) {
  const view& array = given.array;
  const dims& shape = array.shape();
  if (shape.size() == 0) fail(errc::invalid_argument, name, " has no dimensions, and so no rows");
  column checked{.operand = &given, .array = check_view(name.c_str(), array)};
  if (checked.downloaded()) check_writable(array, checked.array);
  const dtype gpu_type = given.gpu_type.value_or(array.type());
  checked_array on_gpu = check_dense(name.c_str(), gpu_type, shape);
  on_gpu.name = "the callback's array";
  check_types(on_gpu, checked.array, {});
  checked.row = check_row(name, gpu_type, without_first(shape));
  checked.is_dense = checked.array.strides == check_dense("", array.type(), shape).strides;
  checked.array.name = "";  // The column outlives `name`.
  check_halo(name, checked);
  return checked;
}

/// The addresses from the lowest to the highest byte of an array's first row.
extent first_row_of(const checked_array& array) {
  const auto last = static_cast<std::size_t>(array.shape[0] - 1);
  const std::size_t reach = last * static_cast<std::size_t>(std::abs(array.strides[0]));
  return {.offset = array.span.offset + (array.strides[0] < 0 ? reach : 0),
          .size = array.span.size - reach};
}

bool have_one_layout(const checked_array& left, const checked_array& right) {
  return size_of(left.type) == size_of(right.type) && left.shape == right.shape &&
         left.strides == right.strides;
}

/// Whether each row of one array can share bytes only with the row of the other that has its
/// number.
bool have_the_same_rows(const checked_array& left, const checked_array& right) {
  if (left.shape[0] == 1 || (left.data == right.data && have_one_layout(left, right))) return true;
  const extent both = enclosing(first_row_of(left), first_row_of(right));
  return left.strides[0] == right.strides[0] &&
         std::cmp_less_equal(both.size, std::abs(left.strides[0]));
}

/// Whether two arrays with overlapping spans surely have no byte in common, as for two fields of a
/// structure, or two channels of an image.
bool are_interleaved(const checked_array& left, const checked_array& right) {
  if (have_the_same_rows(left, right) && !first_row_of(left).overlaps(first_row_of(right))) {
    return true;
  }
  const std::size_t rank = left.shape.size();
  if (!have_one_layout(left, right) || rank == dims::most) return false;
  std::vector<std::int64_t> shape(left.shape.begin(), left.shape.end());
  shape.push_back(2);
  checked_array both = left;
  both.shape = shape;
  both.strides[rank] = static_cast<std::int64_t>(right.data - left.data);
  return !overlaps_itself(both);
}

/// Refuses memory that two columns share if one writes it, unless an input and an output have the
/// same rows. Then each chunk reads its rows before it writes them.
void check_overlaps(column_set& checked) {
  const std::vector<column>& columns = checked.columns;
  for (std::size_t written = 0; written < columns.size(); ++written) {
    if (!columns[written].downloaded()) continue;
    const checked_array& output = columns[written].array;
    for (std::size_t nth = 0; nth < columns.size(); ++nth) {
      const column& other = columns[nth];
      if (!output.span.overlaps(other.array.span)) continue;
      if (nth != written && are_interleaved(output, other.array)) continue;
      if (nth != written && (other.downloaded() || !have_the_same_rows(output, other.array))) {
        fail(errc::invalid_argument, "operands ", std::min(nth, written), " and ",
             std::max(nth, written), " overlap, and operand ", written,
             " is written; for work in place, pass the same rows once as in and once as out, or "
             "only as inout");
      }
      checked.written_halo_rows = std::max(checked.written_halo_rows, other.halo_rows());
    }
  }
}

}  // namespace

view column::rows_at(std::byte* address, std::size_t rows) const {
  std::array<std::int64_t, dims::most> extents{static_cast<std::int64_t>(rows)};
  std::ranges::copy(row.shape, extents.begin() + 1);
  const dims shape = std::span(extents).first(row.shape.size() + 1);
  if (downloaded()) return {address, row.type, shape};
  return {static_cast<const std::byte*>(address), row.type, shape};
}

std::unique_ptr<const host_side> column::make_host_side(direction dir, counters& counts) const {
  if (has_gpu_format()) {
    return std::make_unique<plain_host_side>(dir, std::span(data(), array.span.size));
  }
  const array_copy copy{
      .dir = dir, .host = array, .device = check_dense("", row.type, array.shape)};
  const auto whole = std::make_shared<staged_arrays>(dir, 1);
  whole->add(copy, plan_array(copy, false), {});
  return make_array_host_side(whole, counts);
}

column_set check_operands(std::span<const any_operand> operands) {
  if (operands.size() > most_operands) {
    fail(errc::invalid_argument, "there are ", operands.size(), " operands; use at most ",
         most_operands);
  }
  column_set checked;
  std::size_t sources = 0;
  for (const any_operand& given : operands) {
    const std::string name = operand_name(checked.columns.size());
    if (given.source || given.sink) {
      checked.columns.push_back(check_streamed(name, given));
      if (given.source) ++sources;
      continue;
    }
    checked.columns.push_back(check_array(name, given));
    const auto rows = static_cast<std::size_t>(given.array.shape()[0]);
    if (checked.rows.value_or(rows) != rows) {
      fail(errc::invalid_argument, name, " has ", rows, " rows, and the arrays before it ",
           checked.rows.value_or(0),
           "; all arrays need the same number, so reshape it or use rows_of");
    }
    checked.rows = rows;
  }
  if (sources != (checked.rows ? 0U : 1U)) {
    fail(errc::invalid_argument,
         "the length must come from arrays or from one source, but there are ", sources,
         " sources and ", checked.rows ? "arrays too" : "no arrays");
  }
  check_overlaps(checked);
  return checked;
}

std::vector<column_info> classify_columns(const column_set& checked, bool coherent_host) {
  std::vector<column_info> all;
  for (const column& each : checked.columns) {
    column_info& info = all.emplace_back(column_info{.kind = column_kind::streamed,
                                                     .row_bytes = each.row_bytes(),
                                                     .halo_rows = each.halo_rows()});
    if (each.data() == nullptr) continue;
    info.host_row_bytes = each.row_bytes() / size_of(each.row.type) * size_of(each.array.type);
    const std::string name = operand_name(all.size() - 1);
    const memory_class memory = classify(name.c_str(), each.array.lowest(), each.array.span.size);
    refuse_gpu_operand(all.size() - 1, memory);
    if (!each.has_gpu_format()) {
      info.kind = column_kind::reformatted;
    } else if (memory.kind == memory_kind::pageable) {
      info.kind = coherent_host ? column_kind::left_to_driver : column_kind::pageable;
    } else {
      info.kind = memory.on_gpu() ? column_kind::left_to_driver : column_kind::pinned;
    }
  }
  return all;
}

}  // namespace headrace::detail

/// The public functions that copy, gather or scatter one array.
#include <optional>
#include <vector>

#include <headrace/array_copy.hpp>

#include "copies/array/array_parts.hpp"
#include "copies/plain.hpp"
#include "engine/ordering.hpp"

namespace headrace {
namespace detail {
namespace {

struct array_arguments {
  const view& dst;
  const view& src;
  const view* rows = nullptr;              ///< Set for a gather or a scatter.
  direction rows_dir = direction::upload;  ///< A gather uploads, and a scatter downloads.
};

array_arguments gathering(const view& dst, const view& table, const view& rows) {
  return {.dst = dst, .src = table, .rows = &rows, .rows_dir = direction::upload};
}

array_arguments scattering(const view& table, const view& src, const view& rows) {
  return {.dst = table, .src = src, .rows = &rows, .rows_dir = direction::download};
}

void check_row_shapes(const checked_array& picked, const checked_array& table,
                      const checked_array& rows) {
  if (rows.shape.size() != 1 || !is_integer(rows.type)) {
    fail(errc::invalid_argument, "rows is ", to_text(rows.type), " of shape ", to_text(rows.shape),
         "; use one dimension of integers");
  }
  if (table.shape.size() == 0) fail(errc::invalid_argument, "table has shape (), and so no rows");
  std::vector<std::int64_t> wanted(table.shape.begin(), table.shape.end());
  wanted[0] = rows.shape[0];
  if (picked.shape == wanted) return;
  fail(errc::invalid_argument, picked.name, " has shape ", to_text(picked.shape), ", but ",
       wanted[0], " rows of a table of shape ", to_text(table.shape), " make ", to_text(wanted));
}

/// Reads the row numbers, once the work that may be writing them has ended. `order` is null if
/// there is nothing to copy.
row_numbers check_rows(const copy_call& call, const checked_array& rows, const checked_array& table,
                       direction dir, stream_order* order) {
  const memory_class memory = rows.span.size != 0 ? classify_array(rows) : memory_class{};
  if (memory.on_gpu()) {
    fail(errc::invalid_argument, "rows is GPU memory; copy it to the host first");
  }
  if (order != nullptr) order->await_host_memory(rows.span, memory.starts_pinned);
  const auto table_rows = static_cast<std::size_t>(table.shape[0]);
  // An asynchronous call outlasts the list, and a scatter might overwrite it.
  row_numbers found = read_rows(rows, table_rows, !call.async && dir == direction::upload);
  if (dir == direction::download) refuse_repeats(found.values, table_rows);
  return found;
}

/// Whether a staged gather or scatter has so many rows that the workers can wake during their
/// check.
bool is_worth_a_prewake(const checked_pair& pair, const array_plan& dma_plan) {
  constexpr std::int64_t many_rows = 32768;
  return pair.copy.device.shape[0] >= many_rows && !needs_no_staging(pair, dma_plan) &&
         dma_plan.device.bytes() >= worth_waking_bytes;
}

transfer submit_array(const copy_call& call, const checked_array& dst, const checked_array& src,
                      const std::optional<checked_array>& rows, direction rows_dir,
                      const copy_options& options) {
  checked_pair pair = locate_pair(dst, src, options);
  array_copy& copy = pair.copy;
  copy.by_row = rows.has_value();
  if (rows && (copy.dir != rows_dir || pair.host_memory.on_gpu())) {
    fail(errc::invalid_argument, "table is GPU memory; it must be on the host");
  }
  const array_plan dma_plan = plan_array(copy, false);
  if (is_plain(copy, dma_plan)) {
    return submit_piece(
        call,
        {.dst = const_cast<void*>(dst.lowest()), .src = src.lowest(), .bytes = dst.span.size});
  }
  check_for_staging(pair);

  const int gpu = choose_gpu(pair.device_memory, pair.host_memory, call.engine_gpu());
  request ready = call.request_on(gpu);
  ready.managed = pair.device_memory.kind == memory_kind::managed;
  const context_scope scope(ready.ctx);
  pair.device_memory.kernels_reach = the_driver().kernels_reach(copy.device.lowest());
  pair.host_memory.kernels_reach = pair.host_memory.kind == memory_kind::pinned &&
                                   the_driver().kernels_reach(copy.host.lowest());
  if (rows) {
    if (is_worth_a_prewake(pair, dma_plan)) {
      engine_for(call.chosen, gpu).lanes().prewake_workers();
    }
    stream_order order(ready, scope);
    pair.rows = check_rows(call, *rows, copy.host, copy.dir, &order);
  }

  std::vector<part> parts;
  append_array_parts({&pair, 1}, host_ranges_of(pair), options.kernels, parts);
  return call.submit(gpu, ready, parts);
}

transfer copy_array(const copy_call& call, const array_arguments& given,
                    const copy_options& options) {
  return call.run(0, [&] {
    const bool gathers = given.rows != nullptr && given.rows_dir == direction::upload;
    const bool scatters = given.rows != nullptr && !gathers;
    const checked_array dst = check_view(scatters ? "table" : "dst", given.dst);
    const checked_array src = check_view(gathers ? "table" : "src", given.src, gathers);
    const checked_array& table = scatters ? dst : src;
    std::optional<checked_array> rows;
    if (given.rows != nullptr) {
      rows = check_view("rows", *given.rows);
      check_row_shapes(scatters ? src : dst, table, *rows);
    } else {
      check_equal_shapes(dst, src);
    }
    check_writable(given.dst, dst);
    check_types(dst, src, options);
    if (dst.span.size != 0 && src.span.size != 0) {
      return submit_array(call, dst, src, rows, given.rows_dir, options);
    }
    if (rows) check_rows(call, *rows, table, given.rows_dir, nullptr);
    return transfer();
  });
}

}  // namespace
}  // namespace detail

using namespace detail;

void copy(const view& dst, const view& src, stream_ref stream, const copy_options& options) {
  copy_array(blocking_call("copy", stream), {.dst = dst, .src = src}, options);
}

transfer copy_async(const view& dst, const view& src, stream_ref stream,
                    const copy_options& options) {
  return copy_array(async_call("copy_async", stream), {.dst = dst, .src = src}, options);
}

void engine::copy(const view& dst, const view& src, stream_ref stream,
                  const copy_options& options) {
  copy_array(blocking_call("copy", stream, this), {.dst = dst, .src = src}, options);
}

transfer engine::copy_async(const view& dst, const view& src, stream_ref stream,
                            const copy_options& options) {
  return copy_array(async_call("copy_async", stream, this), {.dst = dst, .src = src}, options);
}

void gather(const view& dst, const view& table, const view& rows, stream_ref stream,
            const copy_options& options) {
  copy_array(blocking_call("gather", stream), gathering(dst, table, rows), options);
}

transfer gather_async(const view& dst, const view& table, const view& rows, stream_ref stream,
                      const copy_options& options) {
  return copy_array(async_call("gather_async", stream), gathering(dst, table, rows), options);
}

void engine::gather(const view& dst, const view& table, const view& rows, stream_ref stream,
                    const copy_options& options) {
  copy_array(blocking_call("gather", stream, this), gathering(dst, table, rows), options);
}

transfer engine::gather_async(const view& dst, const view& table, const view& rows,
                              stream_ref stream, const copy_options& options) {
  return copy_array(async_call("gather_async", stream, this), gathering(dst, table, rows), options);
}

void scatter(const view& table, const view& src, const view& rows, stream_ref stream,
             const copy_options& options) {
  copy_array(blocking_call("scatter", stream), scattering(table, src, rows), options);
}

transfer scatter_async(const view& table, const view& src, const view& rows, stream_ref stream,
                       const copy_options& options) {
  return copy_array(async_call("scatter_async", stream), scattering(table, src, rows), options);
}

void engine::scatter(const view& table, const view& src, const view& rows, stream_ref stream,
                     const copy_options& options) {
  copy_array(blocking_call("scatter", stream, this), scattering(table, src, rows), options);
}

transfer engine::scatter_async(const view& table, const view& src, const view& rows,
                               stream_ref stream, const copy_options& options) {
  return copy_array(async_call("scatter_async", stream, this), scattering(table, src, rows),
                    options);
}

}  // namespace headrace

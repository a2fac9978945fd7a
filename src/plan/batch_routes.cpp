#include "plan/batch_routes.hpp"

#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

#include "base/fail.hpp"
#include "plan/sorting.hpp"

namespace headrace::detail {
namespace {

std::byte* bytes_at(const void* data) {
  return static_cast<std::byte*>(const_cast<void*>(data));
}

std::size_t address(const void* data) {
  return addresses(data, 0).offset;
}

const void* pointer(std::size_t address) {
  return reinterpret_cast<const void*>(address);
}

extent written_by(const piece& each) {
  return addresses(each.dst, each.bytes);
}

/// Whether the sort can be skipped. The sort finds overlaps and neighbours, but takes half the time
/// of a batch of small pieces. It is needless if a bitmap shows no overlap, and the destinations
/// have too many gaps between them to merge into long runs.
bool written_far_apart(std::span<const piece> pieces) {
  if (pieces.size() < 32) return false;
  const std::size_t first = address(pieces.front().dst);
  std::size_t lowest = SIZE_MAX;
  std::size_t highest = 0;
  std::size_t edges = 0;
  std::size_t bytes = 0;
  for (const piece& each : pieces) {
    if (each.bytes == 0) continue;
    const extent range = written_by(each);
    lowest = std::min(lowest, range.offset);
    highest = std::max(highest, range.end());
    edges |= (range.offset - first) | range.size;
    bytes += range.size;
  }
  if (bytes == 0) return false;
  const auto grain = static_cast<unsigned>(std::countr_zero(edges));
  const std::size_t words = divide_up((highest - lowest) >> grain, 64);
  if (words > 2 * pieces.size() || bytes > (highest - lowest) / 4 * 3) return false;

  std::vector<std::uint64_t> written(words);
  for (const piece& each : pieces) {
    std::size_t bit = (address(each.dst) - lowest) >> grain;
    for (std::size_t left = each.bytes >> grain; left != 0;) {
      const std::size_t count = std::min(left, 64 - (bit % 64));
      const std::uint64_t mask = (~std::uint64_t{0} >> (64 - count)) << (bit % 64);
      if ((written[bit / 64] & mask) != 0) return false;
      written[bit / 64] |= mask;
      bit += count;
      left -= count;
    }
  }
  return true;
}

void refuse_shared_write(std::span<const piece> pieces, std::size_t low, std::size_t high) {
  const extent first = written_by(pieces[low]);
  const extent second = written_by(pieces[high]);
  if (first.end() <= second.offset) return;
  fail(errc::invalid_argument, "pieces ", std::min(low, high), " and ", std::max(low, high),
       " both write ", pointer(second.offset), "..", pointer(std::min(first.end(), second.end())),
       "; split them into two calls");
}

void refuse_reads_of_writes(std::span<const piece> pieces, std::span<const std::uint64_t> by_dst) {
  std::vector<std::size_t> starts(by_dst.size());
  std::ranges::transform(by_dst, starts.begin(),
                         [pieces](auto n) { return address(pieces[n].dst); });
  for (std::size_t reader = 0; reader < pieces.size(); ++reader) {
    const extent read = addresses(pieces[reader].src, pieces[reader].bytes);
    const auto below =
        static_cast<std::size_t>(std::ranges::lower_bound(starts, read.end()) - starts.begin());
    if (read.size == 0 || below == 0) continue;
    const std::size_t writer = by_dst[below - 1];
    const extent written = written_by(pieces[writer]);
    if (!written.overlaps(read)) continue;
    fail(errc::invalid_argument, "piece ", writer, " writes ",
         pointer(std::max(read.offset, written.offset)), "..",
         pointer(std::min(read.end(), written.end())), ", which piece ", reader, " reads; ",
         writer == reader ? "copy through a separate buffer" : "split them into two calls");
  }
}

template <class Address>
void sort_by(Address piece::* side, std::span<const piece> pieces,
             std::vector<std::uint64_t>& chosen) {
  std::vector<std::uint64_t> keys(chosen.size());
  std::ranges::transform(chosen, keys.begin(), [=](auto n) { return address(pieces[n].*side); });
  std::vector<std::uint64_t> order = sorted_order(std::move(keys));
  for (std::uint64_t& n : order) n = chosen[n];
  chosen = std::move(order);
}

/// Sorts `order` by destination, which puts mergeable neighbours next to each other.
void sort_and_refuse_shared_writes(std::span<const piece> pieces,
                                   std::vector<std::uint64_t>& order) {
  sort_by(&piece::dst, pieces, order);
  for (std::size_t n = 1; n < order.size(); ++n) {
    refuse_shared_write(pieces, order[n - 1], order[n]);
  }
}

/// Lays pieces end to end, in the order given.
template <direction Dir>
staged_runs lay_out(std::span<const piece> pieces, std::span<const piece_info> info,
                    std::span<const std::uint64_t> order) {
  if (order.empty()) return {};
  staged_runs runs{.host = std::vector<run>(order.size()),
                   .device = std::vector<run>(order.size())};
  struct side {
    run* free;
    const std::byte* follows = nullptr;

    void add(std::byte* data, std::size_t bytes, std::size_t end, bool may_merge) {
      if (data != follows || !may_merge) (free++)->data = data;
      free[-1].end = end;
      follows = data + bytes;
    }
  };
  side host{.free = runs.host.data()};
  side device{.free = runs.device.data()};
  std::size_t end = 0;
  std::size_t lowest = SIZE_MAX;
  std::size_t highest = 0;
  for (const std::size_t n : order) {
    const piece each = pieces[n];
    std::byte* const on_host = bytes_at(Dir == direction::upload ? each.src : each.dst);
    std::byte* const on_device = bytes_at(Dir == direction::upload ? each.dst : each.src);
    end += each.bytes;
    host.add(on_host, each.bytes, end, true);
    device.add(on_device, each.bytes, end, !info[n].starts_allocation);
    lowest = std::min(lowest, address(on_host));
    highest = std::max(highest, address(host.follows));
  }
  runs.host.resize(static_cast<std::size_t>(host.free - runs.host.data()));
  runs.device.resize(static_cast<std::size_t>(device.free - runs.device.data()));
  runs.host_span = {.offset = lowest, .size = highest - lowest};
  std::size_t begin = 0;
  std::size_t short_runs = 0;
  runs.wants_kernel = std::ranges::any_of(runs.device, [&](const run& each) {
    if (!suits_copy_engine(each.end - std::exchange(begin, each.end))) ++short_runs;
    return worth_a_kernel(short_runs);
  });
  return runs;
}

void append_direct(std::vector<piece>& list, const piece& next, bool starts_allocation) {
  if (!list.empty() && !starts_allocation) {
    piece& last = list.back();
    if (bytes_at(last.dst) + last.bytes == next.dst &&
        bytes_at(last.src) + last.bytes == next.src) {
      last.bytes += next.bytes;
      return;
    }
  }
  list.push_back(next);
}

void leave_long_pieces_to_the_driver(direct_pieces& direct) {
  const auto is_long = [](const piece& each) { return suits_copy_engine(each.bytes); };
  std::ranges::copy_if(direct.short_pieces, std::back_inserter(direct.by_driver), is_long);
  std::erase_if(direct.short_pieces, is_long);
}

}  // namespace

batch_routes route_batch(std::span<const piece> pieces, std::span<const piece_info> info,
                         bool kernels) {
  const auto bit = [](piece_kind kind) { return 1U << static_cast<unsigned>(kind); };
  unsigned kinds = 0;
  for (const piece_info& each : info) kinds |= bit(each.kind);
  const auto only = [&](piece_kind one, piece_kind other) {
    return (kinds & ~(bit(piece_kind::empty) | bit(one) | bit(other))) == 0;
  };
  const bool one_direction = only(piece_kind::pageable_upload, piece_kind::pinned_upload) ||
                             only(piece_kind::pageable_download, piece_kind::pinned_download);
  std::vector<std::uint64_t> uploads(pieces.size());
  std::iota(uploads.begin(), uploads.end(), std::uint64_t{0});
  if ((kinds & bit(piece_kind::empty)) != 0) {
    std::erase_if(uploads, [pieces](std::size_t n) { return pieces[n].bytes == 0; });
  }
  const bool needs_sort = !kernels || !one_direction || !written_far_apart(pieces);
  if (needs_sort) sort_and_refuse_shared_writes(pieces, uploads);
  // With one direction, the sources and the destinations are on opposite sides of the link.
  if (!one_direction) refuse_reads_of_writes(pieces, uploads);

  batch_routes routes;
  std::vector<std::uint64_t> downloads;
  std::size_t kept = kinds == bit(piece_kind::pageable_upload) ? uploads.size() : 0;
  for (const std::size_t n : std::span(uploads).subspan(kept)) {
    if (info[n].kind == piece_kind::pageable_upload) {
      uploads[kept++] = n;
    } else if (info[n].kind == piece_kind::pageable_download) {
      downloads.push_back(n);
    } else {
      const piece_kind kind = info[n].kind;
      const bool to_host =
          kind == piece_kind::pinned_download || kind == piece_kind::driver_only_to_host;
      const bool by_driver =
          kind == piece_kind::driver_only_to_gpu || kind == piece_kind::driver_only_to_host;
      direct_pieces& direct = to_host ? routes.to_host : routes.to_gpu;
      append_direct(by_driver ? direct.by_driver : direct.short_pieces, pieces[n],
                    info[n].starts_allocation);
      direct.bytes += pieces[n].bytes;
    }
  }
  uploads.resize(kept);
  leave_long_pieces_to_the_driver(routes.to_gpu);
  leave_long_pieces_to_the_driver(routes.to_host);
  sort_by(&piece::src, pieces, downloads);  // Merging on the GPU's side is what saves calls.
  routes.uploads = lay_out<direction::upload>(pieces, info, uploads);
  routes.downloads = lay_out<direction::download>(pieces, info, downloads);
  return routes;
}

}  // namespace headrace::detail

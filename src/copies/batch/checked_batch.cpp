#include "copies/batch/checked_batch.hpp"

#include <vector>

#include "copies/plain.hpp"
#include "memory/pointer_cache.hpp"

namespace headrace::detail {
namespace {

using cached_memory = pointer_cache::entry;

/// From this many pieces on, planning takes about as long as the workers need to wake.
constexpr std::size_t prewake_pieces = 1024;

/// The kind of any piece between these two memories. Also notes in `batch` what follows from that.
piece_kind kind_between(const piece& each, const cached_memory& to, const cached_memory& from,
                        checked_batch& batch) {
  if (!to.belongs_to(batch.gpu) && !from.belongs_to(batch.gpu)) {
    refuse_host_to_host(each.dst, each.src, to.on_gpu() || from.on_gpu());
    fail(errc::invalid_argument, "the memory is on GPU ", to.on_gpu() ? to.gpu : from.gpu,
         ", but the batch is for GPU ", batch.gpu, "; make one batch for each GPU");
  }
  const bool managed = to.kind == memory_kind::managed || from.kind == memory_kind::managed;
  if (managed) batch.managed = true;

  if (from.kind == memory_kind::pageable || to.kind == memory_kind::pageable) {
    if (!to.kernels_reach && !from.kernels_reach) batch.kernels_reach = false;
    if (from.starts_pinned) batch.stages_pinned = true;
    return to.on_gpu() ? piece_kind::pageable_upload : piece_kind::pageable_download;
  }
  if (!from.on_gpu()) {
    batch.direct_host_reads = enclosing(batch.direct_host_reads, from.neighbourhood);
  }
  if (!to.on_gpu()) {
    batch.direct_host_writes = enclosing(batch.direct_host_writes, to.neighbourhood);
  }
  const bool between_gpus = to.on_gpu() && from.on_gpu() && to.gpu != from.gpu;
  if (managed || between_gpus || !to.kernels_reach || !from.kernels_reach) {
    return to.on_gpu() ? piece_kind::driver_only_to_gpu : piece_kind::driver_only_to_host;
  }
  if (!to.on_gpu()) return piece_kind::pinned_download;
  return from.on_gpu() ? piece_kind::within_gpu : piece_kind::pinned_upload;
}

/// Fills in `info` from `index` on. If a piece is refused, `index` is left at that piece.
void describe_pieces(std::span<const piece> pieces, std::size_t& index, pointer_cache& memory,
                     checked_batch& batch, std::span<piece_info> info) {
  cached_memory to;
  cached_memory from;
  piece_kind kind = piece_kind::empty;
  for (std::size_t n = index; n < pieces.size(); ++n) {
    const extent dst = addresses(pieces[n].dst, pieces[n].bytes);
    const extent src = addresses(pieces[n].src, dst.size);
    if (dst.size == 0) continue;
    if (!to.neighbourhood.contains(dst) || !from.neighbourhood.contains(src)) [[unlikely]] {
      index = n;
      if (!to.neighbourhood.contains(dst)) to = memory.find("dst", pieces[n].dst, dst.size);
      if (!from.neighbourhood.contains(src)) from = memory.find("src", pieces[n].src, dst.size);
      kind = kind_between(pieces[n], to, from, batch);
    }
    info[n] = {.kind = kind,
               .starts_allocation =
                   dst.offset == to.allocation_start || src.offset == from.allocation_start};
  }
}

}  // namespace

std::shared_ptr<const checked_batch> check_batch(std::span<const piece> pieces,
                                                 const copy_call& call, batch_use use) {
  std::size_t index = 0;
  while (index < pieces.size() && pieces[index].bytes == 0) ++index;
  if (index == pieces.size()) return {};

  // The first piece decides on the GPU.
  const checked_piece first =
      naming_item("piece", index, [&] { return check_piece(pieces[index], call.engine_gpu()); });
  auto batch = std::make_shared<checked_batch>(
      checked_batch{.gpu = first.gpu,
                    .ctx = lasting_context(call.request_on(first.gpu).ctx),
                    .guessed = use.once && pieces.size() > pointer_cache::most_exact_items});
  const context_scope scope(batch->ctx);

  using enum pointer_cache::pageable_reach;
  pointer_cache memory(2 * pieces.size(), batch->guessed ? mapping : range);
  std::vector<piece_info> info(pieces.size());
  naming_item("piece", index, [&] { describe_pieces(pieces, index, memory, *batch, info); });
  if (use.once && !first.whole.info.in_place && pieces.size() >= prewake_pieces) {
    engine_for(call.chosen, first.gpu).lanes().prewake_workers();
  }
  batch->routes = route_batch(pieces, info,
                              use.kernels && engine_for(call.chosen, first.gpu).settings().kernels);
  return batch;
}

}  // namespace headrace::detail

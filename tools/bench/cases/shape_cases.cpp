#include <algorithm>
#include <cstring>

#include "bench/cases/array_jobs.hpp"
#include "bench/cases/cases.hpp"
#include "bench/harness/batches.hpp"
#include "bench/harness/beside_compute.hpp"
#include "bench/harness/contenders.hpp"

namespace bench {
namespace {

namespace hr = headrace;
using hr::dtype;

batch_shape sized(batch_shape shape, std::size_t bytes) {
  shape.pieces = bytes / shape.piece_bytes;
  return shape;
}

/// Short batches run back to back in bursts, as short plain copies do.
std::size_t burst_for(const environment& env, std::size_t bytes) {
  return env.device.emulated ? 2 : std::clamp<std::size_t>(16 * MiB / bytes, 3, 32);
}

case_body batch(const batch_shape& like, batch_method (*ours)(environment&) = nullptr) {
  return [=](environment& env, std::size_t bytes) {
    batch_shape shape = sized(like, bytes);
    shape.burst = burst_for(env, bytes);
    std::vector contenders{
        batch_contender(env, shape, ours ? ours(env) : headrace_batch(env)),
        link_contender(env, shape.upload, {.bytes = bytes, .burst = shape.burst})};
    for (const batch_method& plain : plain_batches(env, shape.pinned)) {
      contenders.push_back(batch_contender(env, shape, plain));
      contenders.back().max_rounds = bytes > 1 * MiB ? 1 : 5;
    }
    return env.compare(contenders, {.rounds = 5, .burst = shape.burst});
  };
}

/// Times a batch in which each piece is a separate GPU allocation, as the tensors of a model are.
measurement separate_allocations(environment& env, std::size_t bytes) {
  constexpr std::size_t size = 2 * MiB;
  const std::size_t count = bytes / size;
  const std::size_t burst = burst_for(env, bytes);
  std::vector<hr::device_buffer> buffers(count * burst);
  for (hr::device_buffer& buffer : buffers) buffer = hr::device_buffer(size, env.device.gpu);

  std::vector<hr::piece> pieces(buffers.size());
  const auto nth_batch = [&](std::size_t nth) {
    return std::span(pieces).subspan(nth * count, count);
  };
  const auto through = [&](const batch_method& method) -> contender {
    const auto prepare = [&, method] {
      for (std::size_t n = 0; n < pieces.size(); ++n) {
        env.poison_on_device(buffers[n], size);
        // Like separate allocations, the sources are not page-aligned and not adjacent.
        const std::byte* const src = env.source.data() + env.source.take(size + (4 * KiB)) + 16;
        pieces[n] = {.dst = buffers[n].data(), .src = src, .bytes = size};
      }
      for (std::size_t n = 0; method.prepare && n < burst; ++n) method.prepare(nth_batch(n), n);
    };
    const auto verify = [&] {
      return std::ranges::all_of(pieces, [&](const hr::piece& each) {
        return env.device_holds(each.dst, static_cast<const std::byte*>(each.src), size);
      });
    };
    return {.name = method.name,
            .prepare = prepare,
            .run = [&, method](std::size_t nth) { method.move(nth_batch(nth), nth); },
            .verify = verify};
  };
  std::vector contenders{through(headrace_batch(env)),
                         link_contender(env, true, {.bytes = bytes, .burst = burst})};
  for (const batch_method& plain : plain_batches(env, false)) {
    contenders.push_back(through(plain));
    contenders.back().max_rounds = 1;
  }
  return env.compare(contenders, {.rounds = 5, .burst = burst});
}

case_body array(const std::function<array_job(std::size_t)>& make) {
  return
      [=](environment& env, std::size_t bytes) { return compare_array(env, make(bytes), bytes); };
}

case_body rows(array_job (*make)(const environment&, std::size_t)) {
  return [=](environment& env, std::size_t bytes) {
    return compare_array(env, make(env, bytes), bytes);
  };
}

constexpr std::uint64_t twelve_bit_samples = 0x0fff'0fff'0fff'0fff;

case_body packing(dtype type, std::uint64_t kept_bits) {
  return [=](environment& env, std::size_t bytes) {
    const masked_source narrowed(env, kept_bits);
    return compare_array(env, packed(type, bytes), bytes);
  };
}

batch_method without_kernels(environment& env) {
  return headrace_batch(env, {.kernels = false});
}

constexpr batch_shape tiny{.piece_bytes = 256};
constexpr batch_shape pages{.piece_bytes = 4 * KiB};
constexpr batch_shape odd{.piece_bytes = (4 * KiB) + 1};
constexpr batch_shape blocks{.piece_bytes = 32 * KiB};
constexpr batch_shape pinned_blocks{.piece_bytes = 32 * KiB, .pinned = true};

constexpr batch_shape down(batch_shape shape) {
  shape.upload = false;
  return shape;
}

}  // namespace

std::vector<bench_case> shape_cases() {
  return {
      {"shape", "batch-up-10000x256B", 10'000 * tiny.piece_bytes, batch(tiny)},
      {"shape", "batch-up-10000x4KiB", 10'000 * pages.piece_bytes, batch(pages)},
      {"shape", "batch-down-10000x4KiB", 10'000 * pages.piece_bytes, batch(down(pages))},
      {"shape", "batch-up-64x4KiB", 256 * KiB, batch(pages)},
      {"shape", "batch-up-4096x32KiB", 128 * MiB, batch(blocks)},
      {"shape", "batch-up-pinned-4096x32KiB", 128 * MiB, batch(pinned_blocks)},
      {"shape", "batch-down-pinned-4096x32KiB", 128 * MiB, batch(down(pinned_blocks))},
      {"shape", "batch-up-50x2MiB", 100 * MiB, separate_allocations},
      {"shape", "gather-262144x512B", 128 * MiB, rows(gather_rows)},
      {"shape", "crop-256MiB", 256 * MiB, array(crop)},
      {"shape", "stride2-256MiB", 256 * MiB, array(every_second_float)},
      {"shape", "f32-to-bf16-512MiB", 512 * MiB, array(f32_to_bf16)},
      {"shape", "u8-to-f32-512MiB", 512 * MiB, array(u8_to_f32)},
      {"shape", "pack-12bit-512MiB", 512 * MiB, packing(dtype::u16, twelve_bit_samples)},
      {"shape", "pack-int64-512MiB", 512 * MiB, packing(dtype::i64, 0xffff)},
      {"shape", "pack-noise-512MiB", 512 * MiB, packing(dtype::u16, ~std::uint64_t{0})},
  };
}

std::vector<bench_case> layout_cases() {
  const auto transposing = [](bool upload) {
    return array([upload](std::size_t bytes) { return transpose(bytes, upload); });
  };
  return {
      {"layout", "plan-up-10000x256B", 10'000 * tiny.piece_bytes, batch(tiny, headrace_plan)},
      {"layout", "no-kernel-up-10000x4KiB", 10'000 * pages.piece_bytes,
       batch(pages, without_kernels)},
      {"layout", "batch-up-10000x4097B", 10'000 * odd.piece_bytes, batch(odd)},
      {"layout", "gather-4194304x4B", 16 * MiB, rows(gather_values)},
      {"layout", "scatter-262144x512B", 128 * MiB, rows(scatter_rows)},
      {"layout", "hwc-to-chw-150MiB", 150 * MiB, array(hwc_to_chw)},
      {"layout", "chw-to-hwc-down-150MiB", 150 * MiB, array(chw_to_hwc_download)},
      {"layout", "transpose-64MiB", 64 * MiB, transposing(true)},
      {"layout", "transpose-down-64MiB", 64 * MiB, transposing(false)},
      {"layout", "transpose-512KiB", 512 * KiB, transposing(true)},
      {"layout", "drop-alpha-48MiB", 48 * MiB, array(drop_alpha)},
      {"layout", "reverse-64MiB", 64 * MiB, array(reverse)},
      {"layout", "column-16MiB", 16 * MiB, array(column)},
      {"layout", "stride2-16KiB", 16 * KiB, array(every_second_float)},
      {"layout", "big-endian-64MiB", 64 * MiB, array(big_endian)},
      {"layout", "bf16-to-f32-down-256MiB", 256 * MiB, array(bf16_to_f32_download)},
  };
}

std::vector<bench_case> kernel_cases() {
  std::vector<bench_case> cases;
  const auto add = [&cases](const std::string& route, const auto& make,
                            std::uint64_t kept_bits = ~0ULL) {
    const auto body = [=](measurement (*run)(environment&, const contender&)) {
      return [=](environment& env, std::size_t bytes) {
        const masked_source narrowed(env, kept_bits);
        return run(env, make(env, bytes));
      };
    };
    const auto compute = [](environment& env, const contender& copy) {
      return compute_beside(env, copy);
    };
    cases.emplace_back("kernels", "compute-beside-" + route, 128 * MiB, body(compute));
    cases.emplace_back("kernels", "busy-" + route + "-256KiB", 256 * KiB,
                       body(copy_beside_compute));
    cases.emplace_back("kernels", "busy-" + route + "-64MiB", 64 * MiB, body(copy_beside_compute));
  };
  const auto of_batch = [](const batch_shape& shape, bool kernels) {
    return [=](environment& env, std::size_t bytes) {
      return batch_contender(env, sized(shape, bytes), headrace_batch(env, {.kernels = kernels}));
    };
  };
  add("batch", of_batch(blocks, true));
  add("pinned", of_batch(pinned_blocks, true));
  add("convert",
      [](environment& env, std::size_t bytes) { return array_contender(env, u8_to_f32(bytes)); });
  add(
      "pack",
      [](environment& env, std::size_t bytes) {
        return array_contender(env, packed(dtype::u16, bytes));
      },
      twelve_bit_samples);
  add("no-kernel", of_batch(blocks, false));
  return cases;
}

}  // namespace bench

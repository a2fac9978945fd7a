#include <algorithm>
#include <future>
#include <iterator>
#include <optional>

#include "bench/cases/cases.hpp"
#include "bench/harness/beside_compute.hpp"
#include "bench/harness/contenders.hpp"
#include "bench/harness/double_buffers.hpp"
#include "common/system.hpp"

namespace bench {
namespace {

namespace hr = headrace;

/// Copies run back to back, in bursts that are long enough that few copies have to wake the
/// workers.
schedule schedule_for(const environment& env, std::size_t bytes) {
  const std::size_t burst = std::clamp<std::size_t>(512 * MiB / bytes, 3, 256);
  return {.rounds = bytes >= 256 * MiB ? 5 : 7, .burst = std::min(burst, env.arena_bytes / bytes)};
}

using contender_factory = std::vector<contender> (*)(environment&, workload, const copy_method&);

auto back_to_back(contender_factory contenders, copy_method (*ours)(environment&)) {
  return [=](environment& env, std::size_t bytes) {
    const schedule timing = schedule_for(env, bytes);
    auto all = contenders(env, {.bytes = bytes, .burst = timing.burst}, ours(env));
    if (all.back().name == "cuda" && bytes >= 1 * MiB) all.back().max_rounds = 2;
    return env.compare(all, timing);
  };
}

/// Like `uploaders` or `downloaders`, with the baseline "best" too.
template <bool Upload>
std::vector<contender> with_best(environment& env, workload work, const copy_method& ours) {
  auto all = double_buffered(env, Upload, work, hr::stats(env.device.gpu).threads);
  const auto usual = (Upload ? uploaders : downloaders)(env, work, ours);
  all.insert(all.end(), usual.begin(), usual.end());
  return all;
}

copy_method headrace_async(environment& env) {
  return {.name = "headrace", .move = [&env](void* dst, const void* src, std::size_t bytes) {
            hr::copy_async(dst, src, bytes, env.stream).wait();
          }};
}

std::vector<contender> pinned_uploaders(environment& env, workload work, const copy_method& ours) {
  return {uploader(env, env.pinned_source, work, ours), link_contender(env, true, work)};
}

/// Combines an upload and a download into one contender. `run` must make the two overlap.
contender bidirectional(const contender& up, const contender& down,
                        const std::function<void(const contender&, const contender&)>& run) {
  return {.name = up.name,
          .prepare =
              [=] {
                up.prepare();
                down.prepare();
              },
          .run = [=](std::size_t) { run(up, down); },
          .verify =
              [=] {
                const bool arrived = up.verify();
                return down.verify() && arrived;
              }};
}

/// Times an upload and a download at once. `bytes` is the sum of the two directions.
measurement duplex(environment& env, std::size_t bytes) {
  const workload half{.bytes = bytes / 2};
  std::vector<hr::transfer> started;
  const auto ours = [&](const hr::stream& on) -> copy_method {
    return {.name = "headrace", .move = [&](void* dst, const void* src, std::size_t size) {
              started.push_back(hr::copy_async(dst, src, size, on));
            }};
  };
  const auto finish = [&] {
    for (const hr::transfer& transfer : started) transfer.wait();
    started.clear();
    env.synchronize(env.stream);
    env.synchronize(env.other_stream);
  };
  const auto from_one_thread = [&](const contender& up, const contender& down) {
    up.run(0);
    down.run(0);
    finish();
  };
  // Pageable copies block the caller, so plain CUDA needs a second thread to overlap them.
  const auto from_two_threads = [&](const contender& up, const contender& down) {
    auto other = std::async(std::launch::async, [&] {
      check(cudaSetDevice(env.device.gpu));
      up.run(0);
    });
    down.run(0);
    other.get();
    finish();
  };
  const contender cuda_up = uploader(env, env.source, half, plain_call("cuda", env.stream));
  const contender cuda_down = downloader(env, env.sink, half, plain_call("cuda", env.other_stream));
  return env.compare(
      {bidirectional(uploader(env, env.source, half, ours(env.stream)),
                     downloader(env, env.sink, half, ours(env.other_stream)), from_one_thread),
       bidirectional(uploader(env, env.pinned_source, half, plain_call("link", env.stream)),
                     downloader(env, env.pinned_sink, half, plain_call("link", env.other_stream)),
                     from_one_thread),
       bidirectional(cuda_up, cuda_down, from_one_thread),
       bidirectional(cuda_up, cuda_down, from_two_threads)},
      {.rounds = 5});
}

/// Times downloads into memory that has never been touched, so that every page faults.
measurement download_fresh(environment& env, std::size_t bytes) {
  std::shared_ptr<void> fresh;
  const auto into_fresh = [&](const copy_method& method) -> contender {
    return {.name = method.name,
            .prepare = [&] { fresh = allocate_pageable(bytes); },
            .run = [&, method](
                       std::size_t) { method.move(fresh.get(), env.device_source.data(), bytes); },
            .verify =
                [&] {
                  const auto filled = std::move(fresh);
                  return same_bytes(filled.get(), env.source.data(), bytes);
                }};
  };
  return env.compare(
      {into_fresh(headrace_download(env)), link_contender(env, false, {.bytes = bytes}),
       into_fresh(plain_call("cuda", env.stream))},
      {.rounds = 3});
}

measurement upload_file(environment& env, std::size_t bytes) {
  const open_file file = make_scratch_file({std::span<const std::byte>(env.source.data(), bytes)});
  return env.compare(file_uploaders(env, file, 0, bytes), {.rounds = 3});
}

/// Uploads through `engine`. If that is empty, the upload creates it, and the time for that counts.
copy_method upload_through(environment& env, std::optional<hr::engine>& engine) {
  return {.name = "headrace", .move = [&](void* dst, const void* src, std::size_t bytes) {
            if (!engine) engine.emplace(hr::engine_options{.device = env.device.gpu});
            engine->copy(dst, src, bytes, env.stream);
            env.synchronize(env.stream);
          }};
}

/// Times the first upload of a new engine, including the engine's start.
measurement upload_first(environment& env, std::size_t bytes) {
  std::optional<hr::engine> engine;
  auto contenders = uploaders(env, {.bytes = bytes}, upload_through(env, engine));
  contenders.front().prepare = [&engine, rest = contenders.front().prepare] {
    engine.reset();
    rest();
  };
  return env.compare(contenders, {.rounds = 3});
}

/// Times uploads after a pause, in which the workers have fallen asleep.
measurement upload_idle(environment& env, std::size_t bytes) {
  const schedule timing{.rounds = 21, .burst = 2, .pause = std::chrono::milliseconds(20)};
  return env.compare(uploaders(env, {.bytes = bytes, .burst = timing.burst}, headrace_upload(env)),
                     timing);
}

case_body upload_on_cores(int count) {
  return [count](environment& env, std::size_t bytes) {
    const auto bound = tools::bind_to_few_cores(count);
    std::optional<hr::engine> engine;
    auto all = uploaders(env, {.bytes = bytes}, upload_through(env, engine));
    std::ranges::move(double_buffered(env, true, {.bytes = bytes}, count), std::back_inserter(all));
    return env.compare(all, {.rounds = 5});
  };
}

/// One point of the sweep, which has to be quick even on one busy core. Where workers take part,
/// the time is a mean, so that it counts the copies that a descheduled worker has held up.
case_body sweep_point(contender_factory contenders, copy_method (*ours)(environment&)) {
  return [=](environment& env, std::size_t bytes) {
    const schedule timing{.rounds = bytes >= 256 * MiB ? 2 : 10,
                          .burst = std::clamp<std::size_t>(64 * MiB / std::max(bytes, 128 * KiB), 1,
                                                           env.arena_bytes / bytes),
                          .stagger = std::chrono::milliseconds(bytes > 64 * KiB ? 8 : 0),
                          .mean = bytes > 64 * KiB};
    auto all = contenders(env, {.bytes = bytes, .burst = timing.burst}, ours(env));
    std::erase_if(all, [](const contender& each) { return each.name == "link"; });
    return env.compare(all, timing);
  };
}

measurement allocate_pinned(environment& env, std::size_t bytes) {
  std::shared_ptr<void> memory;
  const auto usable = [&] {
    const auto pinned = std::move(memory);
    const std::uint64_t direct_before = hr::stats(env.device.gpu).direct_bytes;
    hr::copy(pinned.get(), env.device_source.data(), bytes, env.stream);
    return hr::stats(env.device.gpu).direct_bytes == direct_before + bytes &&
           same_bytes(pinned.get(), env.source.data(), bytes);
  };
  const auto ours = [&](std::size_t) { memory = pinned_by_headrace(bytes, env.device.gpu); };
  const auto plain = [&](std::size_t) { memory = pinned_by_cuda(bytes); };
  return env.compare({{.name = "headrace", .run = ours, .verify = usable},
                      {.name = "cuda", .run = plain, .verify = usable}},
                     {.rounds = 3});
}

measurement compute_beside_copy(environment& env, std::size_t bytes) {
  return compute_beside(env, uploader(env, env.source, {.bytes = bytes}, headrace_upload(env)));
}

}  // namespace

std::vector<bench_case> copy_cases() {
  const auto up = back_to_back(uploaders, headrace_upload);
  const auto down = back_to_back(downloaders, headrace_download);
  return {
      {"copy", "upload-1GiB", 1 * GiB, back_to_back(with_best<true>, headrace_upload)},
      {"copy", "download-1GiB", 1 * GiB, back_to_back(with_best<false>, headrace_download)},
      {"copy", "upload-64MiB", 64 * MiB, up},
      {"copy", "download-64MiB", 64 * MiB, down},
      {"copy", "upload-16MiB", 16 * MiB, up},
      {"copy", "download-16MiB", 16 * MiB, down},
      {"copy", "upload-4MiB", 4 * MiB, up},
      {"copy", "download-4MiB", 4 * MiB, down},
      {"copy", "upload-1MiB", 1 * MiB, up},
      {"copy", "download-1MiB", 1 * MiB, down},
      {"copy", "upload-async-256MiB", 256 * MiB, back_to_back(uploaders, headrace_async)},
      {"copy", "download-async-256MiB", 256 * MiB, back_to_back(downloaders, headrace_async)},
      {"copy", "duplex-256MiB", 512 * MiB, duplex},
      {"copy", "download-fresh-1GiB", 1 * GiB, download_fresh},
      {"copy", "upload-file-1GiB", 1 * GiB, upload_file},
      {"copy", "upload-first-1GiB", 1 * GiB, upload_first},
      {"copy", "upload-pinned-256MiB", 256 * MiB, back_to_back(pinned_uploaders, headrace_upload)},
      {"copy", "upload-4KiB", 4 * KiB, up},
      {"copy", "download-4KiB", 4 * KiB, down},
      {"copy", "upload-idle-256KiB", 256 * KiB, upload_idle},
      {"copy", "upload-one-core-256MiB", 256 * MiB, upload_on_cores(1)},
      {"copy", "alloc-pinned-1GiB", 1 * GiB, allocate_pinned},
      {"copy", "compute-beside-copy", 1 * GiB, compute_beside_copy},
      {"everyday", "upload-6-cores-1GiB", 1 * GiB, upload_on_cores(6)},
      {"everyday", "download-fresh-64MiB", 64 * MiB, download_fresh},
  };
}

std::vector<bench_case> sweep_cases() {
  std::vector<bench_case> cases;
  for (const std::size_t bytes :
       {std::size_t{1}, std::size_t{256}, 4 * KiB, 16 * KiB, 64 * KiB, 128 * KiB, 256 * KiB,
        1 * MiB, 4 * MiB, 16 * MiB, 64 * MiB, 256 * MiB, 1 * GiB}) {
    const std::string size = std::to_string(bytes) + "B";
    cases.emplace_back("sweep", "sweep-up-" + size, bytes, sweep_point(uploaders, headrace_upload));
    cases.emplace_back("sweep", "sweep-down-" + size, bytes,
                       sweep_point(downloaders, headrace_download));
  }
  return cases;
}

}  // namespace bench

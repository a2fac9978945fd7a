#include "support/gpu.hpp"

#include <atomic>
#include <thread>

#include "driver/handles.hpp"
#include "engine/engine_core.hpp"
#include "support/kernels.hpp"

namespace {

using hr::detail::context_scope;
using hr::detail::the_driver;

void copy_directly(void* dst, const void* src, std::size_t size, int gpu) {
  if (size == 0) return;
  const hr::stream own(gpu);
  const context_scope scope(the_driver().primary_context(gpu));
  the_driver().copy(dst, src, size, own);
  the_driver().synchronize(own);
}

/// A pinned word that is never freed, since freeing it would wait for the stream that it holds up.
std::uint64_t* new_flag() {
  constexpr std::size_t flags = 4096;
  static auto* const memory = new hr::pinned_buffer(flags * sizeof(std::uint64_t));
  static std::atomic<std::size_t> used{0};
  auto* flag = static_cast<std::uint64_t*>(memory->data()) + (used++ % flags);
  std::atomic_ref(*flag).store(0);
  return flag;
}

[[gnu::no_sanitize("address", "undefined")]] void invert(std::byte* data, std::size_t size) {
  for (std::size_t at = 0; at < size; ++at) data[at] = ~data[at];
}

}  // namespace

void drop_spare_pipeline() {
  hr::detail::default_engine(0).spare_pipeline().exchange(nullptr);
}

void write_device(void* dst, byte_view from, int gpu) {
  copy_directly(dst, from.data(), from.size(), gpu);
}

bytes read_device(const void* src, std::size_t size, int gpu) {
  bytes read(size);
  copy_directly(read.data(), src, size, gpu);
  return read;
}

guarded_device::guarded_device(std::size_t size, std::size_t skew, int gpu)
    : all_(size + skew + (2 * guard_bytes), gpu), skew_(skew), gpu_(gpu) {
  write_device(all_.data(), poisoned(all_.size()), gpu);
}

guarded_device::guarded_device(byte_view contents, std::size_t skew, int gpu)
    : guarded_device(contents.size(), skew, gpu) {
  write_device(data(), contents, gpu);
}

void queue_slow_work(hr::stream_ref stream, std::chrono::microseconds time) {
  if (hr::is_emulated()) {
    stream.enqueue([time] { std::this_thread::sleep_for(time); });
  } else {
    launch_spin(time, stream);
  }
}

void queue_invert(void* data, std::size_t size, hr::stream_ref stream) {
  if (hr::is_emulated()) {
    stream.enqueue([=] { invert(static_cast<std::byte*>(data), size); });
  } else {
    launch_invert(data, size, stream);
  }
}

bytes inverted(bytes original) {
  invert(original.data(), original.size());
  return original;
}

stall::stall(hr::stream_ref stream) {
  std::uint64_t* const flag = new_flag();
  const context_scope scope(the_driver().context_for(stream, 0));
  the_driver().wait_flag(flag, 1, stream);
  // NOLINTNEXTLINE(bugprone-unchecked-optional-access): it was made just now
  keeper_ = std::async(std::launch::async, [flag, released = released_->get_future()] {
    EXPECT_EQ(released.wait_for(20s), std::future_status::ready) << "stuck behind a stalled stream";
    std::atomic_ref(*flag).store(1);
  });
}

void stall::release() {
  released_.reset();
  keeper_.wait();
}

hr::detail::emulated_driver& emulation() {
  return dynamic_cast<hr::detail::emulated_driver&>(the_driver());
}

void on_emulation::TearDown() {
  if (!hr::is_emulated()) return;
  emulation().calls_until_fault = 0;
  emulation().pin_limit = SIZE_MAX;
  emulation().stream_memory_ops = true;
  emulation().coherent_host = false;
  emulation().serves_in_issue_order = false;
  emulation().pins_files = false;
  emulation().kernels_load = true;
}

testing::AssertionResult round_trips(hr::engine& engine, std::size_t size, hr::stream_ref stream,
                                     bool async, int gpu) {
  const bytes sent = random_bytes(size);
  guarded_device device(size, size % 61, gpu);
  guarded_host received(size, size % 67);
  queue_slow_work(stream, 500us);
  if (async) {
    const hr::transfer up = engine.copy_async(device.data(), sent.data(), size, stream);
    engine.copy_async(received.data(), device.data(), size, stream).wait();
  } else {
    engine.copy(device.data(), sent.data(), size, stream);
    engine.copy(received.data(), device.data(), size, stream);
  }
  if (auto result = received.holds(sent); !result) return result << " on the host";
  return device.holds(sent) << " on the GPU";
}

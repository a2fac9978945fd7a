#include "driver/emulated/emulated_driver.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "cpu/converter.hpp"
#include "driver/emulated/address_space.hpp"
#include "driver/emulated/hardware_queue.hpp"
#include "driver/emulated/stream_table.hpp"
#include "os/environment.hpp"
#include "threads/polling.hpp"

namespace headrace::detail {
namespace {

constexpr int gpus = 2;
/// Larger pageable uploads wait for the stream.
constexpr std::size_t buffered_upload_bytes = 1 * MiB;

thread_local int entered_gpu = -1;

using graph_commands = std::vector<std::function<void()>>;
using holds = hardware_queue::holds;

/// The commands that this thread has captured, or null. A thread can have only one capture.
thread_local graph_commands* captured = nullptr;

std::uint64_t new_context_id() noexcept {
  static std::atomic<std::uint64_t> last{0};
  return ++last;
}

struct gpu_state {
  std::atomic<std::uint64_t> context_id{new_context_id()};
  std::atomic<bool> lost{false};
  hardware_queue shared_queue;
};

class emulation final : public emulated_driver {
 public:
  emulation()
      : emulated_driver(environment_integer("HEADRACE_EMULATED_WDDM") == 1),
        streams_(environment_integer("HEADRACE_EMULATED_SEED")) {
    serves_in_issue_order = environment("CUDA_DEVICE_MAX_CONNECTIONS") == "1";
  }

  [[nodiscard]] int gpu_count() const override { return gpus; }

  gpu_info describe_gpu(int /*gpu*/) override {
    count_call("finding the GPU");
    return {.pci_address = "emulated",
            .stream_memory_ops = stream_memory_ops,
            .coherent_host = coherent_host,
            .serves_in_issue_order = serves_in_issue_order,
            .pins_files = pins_files,
            .wddm = holds_commands()};
  }

  pointer_info describe(const void* address) override {
    count_call("looking up an address");
    return memory_.describe(address);
  }

  extent widest_host_only(const void* address) override {
    return memory_.describe(address).host_only;
  }

  bool mapped_by_program(const void* /*address*/) override { return false; }

  std::optional<int> current_gpu() override {
    return entered_gpu < 0 ? std::nullopt : std::optional(entered_gpu);
  }

  context context_for(stream_handle stream, int gpu) override {
    count_call("looking up a stream");
    return primary_context(is_default_stream(stream) ? gpu : state_of(stream).gpu);
  }

  context primary_context(int gpu) override { return {.id = gpu_at(gpu).context_id, .gpu = gpu}; }
  bool alive(const context& owner) noexcept override {
    return gpu_at(owner.gpu).context_id == owner.id;
  }
  thread_state enter(const context& ctx) override {
    return {.context = std::exchange(entered_gpu, ctx.gpu)};
  }
  void leave(thread_state saved) noexcept override { entered_gpu = saved.context; }

  void* allocate(std::size_t bytes) override {
    begin_call("allocating");
    return memory_.allocate(bytes, memory_kind::device, entered_gpu);
  }

  void* allocate_managed(std::size_t bytes) override {
    return memory_.allocate(bytes, memory_kind::managed, 0);
  }

  void free(void* data) noexcept override {
    const std::scoped_lock hold_calls(freeing_);
    streams_.drain(entered_gpu);
    memory_.release(data);
  }

  void* allocate_in_order(std::size_t bytes, stream_handle /*stream*/) override {
    return allocate(bytes);
  }

  void free_in_order(void* data, stream_handle stream) override {
    begin_call("freeing");
    push(stream, [this, data] { memory_.release(data); });
  }

  void* pin(void* data, std::size_t bytes, pin_for /*use*/) override {
    begin_call("pinning");
    memory_.pin(data, bytes, entered_gpu, pin_limit);
    return data;
  }

  void unpin(void* data) noexcept override { free(data); }
  std::size_t pinned_bytes() override { return memory_.pinned_bytes(); }
  std::size_t live_objects() override { return memory_.ranges() + streams_.live_objects(); }

  stream_handle create_stream(stream_kind kind) override {
    begin_call("creating a stream");
    return streams_.add_stream(entered_gpu, kind);
  }

  void destroy_stream(stream_handle stream) noexcept override { streams_.destroy_stream(stream); }

  event_handle create_event(event_kind kind) override {
    begin_call("creating an event");
    return streams_.add_event(kind, entered_gpu);
  }

  void destroy_event(event_handle event) noexcept override { streams_.destroy_event(event); }

  std::uint64_t stream_id(stream_handle stream) override {
    count_call("looking up a stream");
    return state_of(stream).id;
  }

  bool capturing(stream_handle stream) override {
    count_call("looking up a stream");
    return state_of(stream).capturing;
  }

  void set_capturing(stream_handle stream, bool capturing) override {
    streams_.set_capturing(stream, entered_gpu, capturing);
  }

  /// As on a GPU, the legacy stream is busy while any blocking stream is.
  bool idle(stream_handle stream) override {
    if (!poll(state_of(stream).end)) return false;
    if (!is_legacy_stream(stream)) return true;
    const std::vector<position> others = streams_.implicit_dependencies(stream, entered_gpu);
    std::ranges::for_each(others, &position::flush);
    return others.empty();
  }

  void synchronize(stream_handle stream) override {
    if (is_legacy_stream(stream)) follow_other_streams(stream);
    block(state_of(stream).end);
  }

  void copy(void* dst, const void* src, std::size_t bytes, stream_handle stream) override {
    begin_call("copying");
    const bool pageable_dst = pageable(dst, bytes);
    const bool pageable_src = pageable(src, bytes);
    if (pageable_src && bytes <= buffered_upload_bytes) {
      const auto* first = static_cast<const std::byte*>(src);
      push(stream, [dst, held = std::vector(first, first + bytes)] {
        std::memcpy(dst, held.data(), held.size());
      });
      return;
    }
    const position copied = push(stream, [=] { std::memcpy(dst, src, bytes); });
    if (pageable_dst || pageable_src) {
      copied.await();
      check_context();
    }
  }

  void copy_rows(const strided_run& dst, const strided_run& src, stream_handle stream) override {
    begin_call("copying rows");
    if (std::cmp_less(std::min(dst.stride, src.stride), dst.item_bytes)) {
      fail(errc::device_failure, "copying rows failed: invalid pitch");
    }
    for (const strided_run& side : {dst, src}) {
      const pointer_info first = memory_.describe(side.data);
      if (first.kind == memory_kind::device &&
          !first.allocation.contains(addresses(side.item(side.items - 1), side.item_bytes))) {
        fail(errc::device_failure, "copying rows failed: they leave their allocation");
      }
    }
    push(stream, [=] {
      for (std::size_t n = 0; n < dst.items; ++n) {
        std::memcpy(dst.item(n), src.item(n), dst.item_bytes);
      }
    });
  }

  bool kernels_reach(const void* address) override {
    const pointer_info info = memory_.describe(address);
    if (info.kind == memory_kind::device) return info.gpu == entered_gpu;
    return info.kind != memory_kind::pageable;
  }

  bool load_kernels(const void* /*image*/, std::span<const kernel_source> sources,
                    std::span<kernel_handle> functions) override {
    begin_call("loading kernels");
    const std::scoped_lock hold_calls(freeing_);
    streams_.drain(entered_gpu);
    std::ranges::transform(sources, functions.begin(), emulated_kernel);
    return kernels_load;
  }

  void launch(kernel_handle function, launch_shape shape, const void* argument,
              stream_handle stream) override {
    begin_call("launching a kernel");
    const auto* kernel = reinterpret_cast<const kernel_source*>(function);
    const auto* first = static_cast<const std::byte*>(argument);
    push(stream, [=, held = std::vector(first, first + kernel->argument_bytes)] {
      const default_arithmetic as_on_a_gpu;
      for (unsigned block = shape.blocks; block-- != 0;) {
        kernel->emulate(held.data(), block, shape.blocks);
      }
    });
  }

  void begin_capture(stream_handle stream) override {
    begin_call("beginning a capture");
    set_capturing(stream, true);
    captured = new graph_commands;
  }

  void discard_capture(stream_handle stream) noexcept override {
    destroy_graph(end_capture(stream, nullptr));
  }

  graph_handle end_capture(stream_handle stream, graph_handle /*graph*/) noexcept override {
    std::unique_ptr<graph_commands> graph(std::exchange(captured, nullptr));
    try {
      set_capturing(stream, false);
    } catch (const std::exception&) {
      return nullptr;  // A reset took the stream, and its capture with it.
    }
    return reinterpret_cast<graph_handle>(graph.release());
  }

  void launch_graph(graph_handle graph, stream_handle stream) override {
    begin_call("launching a graph");
    for (const auto& command : *reinterpret_cast<graph_commands*>(graph)) push(stream, command);
  }

  void destroy_graph(graph_handle graph) noexcept override {
    delete reinterpret_cast<graph_commands*>(graph);
  }

  void write_flag(std::uint64_t* flag, std::uint64_t value, stream_handle stream) override {
    begin_flag_call("queueing a flag write");
    push(stream, [=] { std::atomic_ref(*flag).store(value); });
  }

  void wait_flag(std::uint64_t* flag, std::uint64_t at_least, stream_handle stream) override {
    begin_flag_call("queueing a flag wait");
    const auto poll_flag = [flag, at_least, &gpu = gpu_at(entered_gpu)] {
      poll_until([&] { return std::atomic_ref(*flag) >= at_least || gpu.lost; },
                 {.spin = std::chrono::microseconds(100)});
    };
    push(stream, poll_flag, holds::until_end);
  }

  bool reached(event_handle event) override { return poll(state_of(event).point); }
  void await(event_handle event) override { block(state_of(event).point); }

  void wait_event(event_handle event, stream_handle stream) override {
    begin_call("queueing an event wait");
    push(stream, [point = state_of(event).point] { point.await(); }, holds::until_end);
  }

  double seconds_between(event_handle earlier, event_handle later) override {
    if (!reached(earlier) || !reached(later)) {
      fail(errc::device_failure, "reading the GPU's clock failed: not ready");
    }
    const auto elapsed = state_of(later).time->load() - state_of(earlier).time->load();
    return std::chrono::duration<double>(elapsed).count();
  }

  void lose_context(int gpu) override { gpu_at(gpu).lost = true; }

  void reset(int gpu) override {
    lose_context(gpu);
    streams_.drain(gpu);
    memory_.release_all(gpu);
    streams_.forget(gpu);
    gpu_at(gpu).context_id = new_context_id();
    gpu_at(gpu).lost = false;
  }

 protected:
  void queue_call(void (*function)(void*), void* argument, stream_handle stream) override {
    begin_call("queueing a host function");
    push(stream, [=] { function(argument); });
  }

  void queue_record(event_handle event, stream_handle stream) override {
    begin_call("recording an event");
    if (const auto time = state_of(event).time) {
      push(stream, [time] { *time = std::chrono::steady_clock::now(); }, holds::never);
    }
    follow_other_streams(stream);
    streams_.record(event, stream, entered_gpu);
  }

  void flush(stream_handle stream) noexcept override {
    try {
      state_of(stream).end.flush();
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): a reset has taken the stream
    }
  }

 private:
  gpu_state& gpu_at(int gpu) noexcept { return gpus_[static_cast<std::size_t>(gpu)]; }

  void check_context() {
    if (entered_gpu < 0) fail(errc::device_failure, "no context is current");
    if (gpu_at(entered_gpu).lost) {
      fail(errc::device_failure, "work on the GPU failed: context lost");
    }
  }

  void begin_call(const char* action) {
    {
      const std::scoped_lock wait_for_frees(freeing_);
    }
    check_context();
    count_call(action);
  }

  void count_call(const char* action) {
    if (--calls_until_fault == 0) fail(errc::device_failure, action, " failed: injected fault");
  }

  void begin_flag_call(const char* action) {
    begin_call(action);
    if (!stream_memory_ops) fail(errc::device_failure, action, " failed: not supported");
  }

  bool poll(const position& point) {
    begin_call("querying the GPU");
    point.flush();
    const bool reached = point.reached();
    check_context();
    return reached;
  }

  /// Waits for `point`. A real GPU has stopped by the time that it reports a lost context, so this
  /// lets a running command end before it reports one.
  void block(const position& point) {
    try {
      begin_call("waiting for the GPU");
    } catch (const error&) {
      if (entered_gpu >= 0 && gpu_at(entered_gpu).lost) point.await();
      throw;
    }
    point.await();
    check_context();
  }

  bool pageable(const void* data, std::size_t bytes) {
    const pointer_info info = memory_.describe(data);
    if (info.kind == memory_kind::pageable) return true;
    if (addresses(data, bytes).end() <= info.allocation.end()) return false;
    fail(errc::device_failure, "copying ", bytes, " bytes at ", data, " failed: invalid argument");
  }

  stream_state state_of(stream_handle stream) { return streams_.state_of(stream, entered_gpu); }
  event_state state_of(event_handle event) { return streams_.state_of(event); }

  position push(stream_handle stream, std::function<void()> command,
                holds hold = holds::until_start) {
    if (captured != nullptr && state_of(stream).capturing) {
      captured->push_back(std::move(command));
      return {};
    }
    follow_other_streams(stream);
    return push_unordered(stream, std::move(command), hold);
  }

  /// Queues the implicit waits between the legacy stream and the blocking streams.
  void follow_other_streams(stream_handle stream) {
    const std::vector<position> earlier = streams_.implicit_dependencies(stream, entered_gpu);
    if (earlier.empty()) return;
    const auto await_all = [earlier] { std::ranges::for_each(earlier, &position::await); };
    push_unordered(stream, await_all, holds::until_end);
  }

  position push_unordered(stream_handle stream, std::function<void()> command, holds hold) {
    position pushed = state_of(stream).end;
    gpu_state& gpu = gpu_at(entered_gpu);
    command = [&gpu, inner = std::move(command)] {
      if (!gpu.lost) inner();
    };
    pushed.ticket = serves_in_issue_order
                        ? gpu.shared_queue.push(*pushed.queue, std::move(command), hold)
                        : pushed.queue->push(std::move(command));
    streams_.extend(stream, entered_gpu, pushed.ticket);
    // A hardware queue has the commands of all streams, so none of them can be held back alone.
    if (!holds_commands() || serves_in_issue_order) pushed.flush();
    return pushed;
  }

  stream_table streams_;
  std::array<gpu_state, gpus> gpus_;
  address_space memory_;
  std::mutex freeing_;  // Held by calls that block all others, such as `free`.
};

}  // namespace

driver* make_emulated_driver() {
  return new emulation;
}

}  // namespace headrace::detail

#include "device/cuda/cuda_driver.hpp"

#include <array>
#include <atomic>
#include <cctype>
#include <vector>

#include "base/fail.hpp"
#include "device/cuda/entry_points.hpp"

namespace headrace::detail {
namespace {

CUdeviceptr address_of(const void* data) {
  return reinterpret_cast<CUdeviceptr>(data);
}

memory_kind kind_of(unsigned type, bool managed, bool in_reservation) {
  if (managed) return memory_kind::managed;
  if (type == CU_MEMORYTYPE_HOST) return memory_kind::pinned;
  if (type == CU_MEMORYTYPE_DEVICE) return memory_kind::device;
  return in_reservation ? memory_kind::reserved : memory_kind::pageable;
}

class cuda_driver final : public driver {
 public:
  cuda_driver() : cu_(load_entry_points()), primaries_(count_gpus()) {}

  [[nodiscard]] int gpu_count() const override { return static_cast<int>(primaries_.size()); }

  gpu_facts describe_gpu(int gpu) override {
    std::array<char, 32> bus_id{};
    check(cu_.DeviceGetPCIBusId(bus_id.data(), bus_id.size() - 1, gpu), "finding GPU ", gpu);
    for (char& letter : bus_id) letter = static_cast<char>(std::tolower(letter));
    const auto has = [&](CUdevice_attribute attribute) {
      int value = 0;
      return cu_.DeviceGetAttribute(&value, attribute, gpu) == CUDA_SUCCESS && value != 0;
    };
    return {.pci_address = bus_id.data(),
            .stream_flags = has(CU_DEVICE_ATTRIBUTE_CAN_USE_64_BIT_STREAM_MEM_OPS),
            .coherent_host = has(CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES)};
  }

  memory_facts describe(const void* address) override {
    memory_facts facts;
    unsigned type = 0;
    unsigned managed = 0;
    std::array names{CU_POINTER_ATTRIBUTE_MEMORY_TYPE,    CU_POINTER_ATTRIBUTE_IS_MANAGED,
                     CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
                     CU_POINTER_ATTRIBUTE_RANGE_SIZE,     CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR,
                     CU_POINTER_ATTRIBUTE_MAPPING_SIZE};
    std::array<void*, names.size()> values{&type,
                                           &managed,
                                           &facts.gpu,
                                           &facts.allocation.offset,
                                           &facts.allocation.size,
                                           &facts.mapping.offset,
                                           &facts.mapping.size};
    check(cu_.PointerGetAttributes(names.size(), names.data(), values.data(), address_of(address)),
          "looking up ", address);
    facts.kind = kind_of(type, managed != 0, facts.allocation.size != 0);
    return facts;
  }

  std::optional<int> current_gpu() override {
    CUdevice gpu = 0;
    if (cu_.CtxGetDevice(&gpu) != CUDA_SUCCESS) return {};
    return gpu;
  }

  context context_for(stream_handle stream, int gpu) override {
    CUcontext handle = nullptr;
    if (!is_default_stream(stream)) {
      check(cu_.StreamGetCtx(stream, &handle), "looking up stream ", static_cast<void*>(stream));
    } else if (current_gpu() == gpu) {
      check(cu_.CtxGetCurrent(&handle), "reading the current context");
    }
    if (handle == nullptr || handle == primary_of(gpu)) return primary_context(gpu);
    return identify(handle);
  }

  context primary_context(int gpu) override {
    CUcontext handle = primary_of(gpu);
    unsigned long long id = 0;
    // After a reset the handle is dormant until someone retains it again.
    if (handle == nullptr || cu_.CtxGetId(handle, &id) != CUDA_SUCCESS) {
      check(cu_.DevicePrimaryCtxRetain(&handle, gpu), "starting GPU ", gpu);
      check(cu_.CtxGetId(handle, &id), "starting GPU ", gpu);
      primary_of(gpu) = handle;
    }
    return {.handle = handle, .id = id, .gpu = gpu, .primary = true};
  }

  bool alive(const context& owner) noexcept override {
    unsigned long long id = 0;
    return cu_.CtxGetId(static_cast<CUcontext>(owner.handle), &id) == CUDA_SUCCESS &&
           id == owner.id;
  }

  thread_state enter(const context& where) override {
    CUcontext current = nullptr;
    check(cu_.CtxGetCurrent(&current), "entering GPU ", where.gpu);
    const bool push = current != where.handle;
    if (push) {
      check(cu_.CtxPushCurrent(static_cast<CUcontext>(where.handle)), "entering GPU ", where.gpu);
    }
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    cu_.ThreadExchangeStreamCaptureMode(&mode);
    return {.context = push ? 1 : 0, .capture_mode = static_cast<int>(mode)};
  }

  void leave(thread_state saved) noexcept override {
    auto mode = static_cast<CUstreamCaptureMode>(saved.capture_mode);
    cu_.ThreadExchangeStreamCaptureMode(&mode);
    CUcontext left = nullptr;
    if (saved.context != 0) cu_.CtxPopCurrent(&left);
  }

  void* allocate(std::size_t bytes) override {
    CUdeviceptr data = 0;
    check(cu_.MemAlloc(&data, bytes), "allocating ", bytes, " bytes on the GPU");
    return reinterpret_cast<void*>(data);
  }

  void free(void* data) noexcept override { cu_.MemFree(address_of(data)); }

  void* pin(void* data, std::size_t bytes, pin_for use) override {
    constexpr unsigned flags = CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP;
    CUresult result = cu_.MemHostRegister(data, bytes, flags);
    if (result == CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED) {
      fail(errc::invalid_argument, "part of the ", bytes, " bytes at ", data,
           " is pinned already; pin a range that does not overlap it");
    }
    // The result for a read-only mapping is one of these two, and does not say so.
    if (use == pin_for::reading &&
        (result == CUDA_ERROR_INVALID_VALUE || result == CUDA_ERROR_OPERATING_SYSTEM) &&
        cu_.MemHostRegister(data, bytes, flags | CU_MEMHOSTREGISTER_READ_ONLY) == CUDA_SUCCESS) {
      result = CUDA_SUCCESS;
    }
    check(result, "pinning ", bytes, " bytes at ", data);
    CUdeviceptr seen_at = 0;
    result = cu_.MemHostGetDevicePointer(&seen_at, data, 0);
    if (result != CUDA_SUCCESS) unpin(data);
    check(result, "mapping ", bytes, " pinned bytes at ", data);
    return reinterpret_cast<void*>(seen_at);
  }

  void unpin(void* data) noexcept override { cu_.MemHostUnregister(data); }

  void* create_stream() override {
    CUstream stream = nullptr;
    check(cu_.StreamCreate(&stream, CU_STREAM_NON_BLOCKING), "creating a stream");
    return stream;
  }

  void destroy_stream(void* stream) noexcept override {
    cu_.StreamDestroy(static_cast<CUstream>(stream));
  }

  void* create_event() override {
    CUevent event = nullptr;
    check(cu_.EventCreate(&event, CU_EVENT_DISABLE_TIMING), "creating an event");
    return event;
  }

  void destroy_event(void* event) noexcept override {
    cu_.EventDestroy(static_cast<CUevent>(event));
  }

  std::uint64_t stream_id(stream_handle stream) override {
    unsigned long long id = 0;
    check(cu_.StreamGetId(stream, &id), "looking up stream ", static_cast<void*>(stream));
    return id;
  }

  bool capturing(stream_handle stream) override {
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    const CUresult result = cu_.StreamIsCapturing(stream, &status);
    if (result == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT) return true;
    check(result, "looking up stream ", static_cast<void*>(stream));
    return status != CU_STREAM_CAPTURE_STATUS_NONE;
  }

  bool idle(stream_handle stream) override { return finished(cu_.StreamQuery(stream)); }

  void synchronize(stream_handle stream) override { finished(cu_.StreamSynchronize(stream)); }

  void copy(void* dst, const void* src, std::size_t bytes, stream_handle stream) override {
    check(cu_.MemcpyAsync(address_of(dst), address_of(src), bytes, stream), "copying ", bytes,
          " bytes from ", src, " to ", dst);
  }

  void write_flag(std::uint64_t* flag, std::uint64_t value, stream_handle stream) override {
    check(cu_.StreamWriteValue64(stream, address_of(flag), value, CU_STREAM_WRITE_VALUE_DEFAULT),
          "queueing a flag write");
  }

  void wait_flag(std::uint64_t* flag, std::uint64_t at_least, stream_handle stream) override {
    check(cu_.StreamWaitValue64(stream, address_of(flag), at_least, CU_STREAM_WAIT_VALUE_GEQ),
          "queueing a flag wait");
  }

  void call(void (*function)(void*), void* argument, stream_handle stream) override {
    check(cu_.LaunchHostFunc(stream, function, argument), "queueing a host function");
  }

  void record(void* event, stream_handle stream) override {
    check(cu_.EventRecord(static_cast<CUevent>(event), stream), "recording an event");
  }

  bool reached(void* event) override {
    return finished(cu_.EventQuery(static_cast<CUevent>(event)));
  }

  void await(void* event) override { finished(cu_.EventSynchronize(static_cast<CUevent>(event))); }

 private:
  template <class... Parts>
  void check(CUresult result, const Parts&... action) const {
    if (result == CUDA_SUCCESS) return;
    fail(result == CUDA_ERROR_OUT_OF_MEMORY ? errc::out_of_memory : errc::device_failure, action...,
         " failed: ", cu_.explain(result));
  }

  // NOLINTNEXTLINE(modernize-use-nodiscard): a blocking call is always finished
  bool finished(CUresult result) const {
    if (result == CUDA_ERROR_NOT_READY) return false;
    check(result, "work on the GPU, which may be an earlier kernel,");
    return true;
  }

  [[nodiscard]] std::size_t count_gpus() const {
    int count = 0;
    check(cu_.DeviceGetCount(&count), "counting the GPUs");
    if (count == 0) fail(errc::no_device, "no GPU is visible; check CUDA_VISIBLE_DEVICES");
    return static_cast<std::size_t>(count);
  }

  std::atomic<CUcontext>& primary_of(int gpu) { return primaries_[static_cast<std::size_t>(gpu)]; }

  /// Tells a primary context from the program's own, without starting one that is not running.
  context identify(CUcontext handle) {
    context found{.handle = handle, .primary = false};
    const thread_state saved = enter(found);
    found.gpu = current_gpu().value_or(0);
    leave(saved);

    unsigned flags = 0;
    int running = 0;
    check(cu_.DevicePrimaryCtxGetState(found.gpu, &flags, &running), "looking up GPU ", found.gpu);
    found.primary = running != 0 && primary_context(found.gpu).handle == handle;
    unsigned long long id = 0;
    check(cu_.CtxGetId(handle, &id), "looking up a context of GPU ", found.gpu);
    found.id = id;
    return found;
  }

  entry_points cu_;
  std::vector<std::atomic<CUcontext>> primaries_;  // Retained on first use, and never released.
};

}  // namespace

driver* make_cuda_driver() {
  return new cuda_driver;
}

}  // namespace headrace::detail

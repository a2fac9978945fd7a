#include "recycling.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <exception>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <utility>

#include <headrace/memory.hpp>

#include "calls.hpp"
#include "os.hpp"

namespace binding {
namespace {

using headrace::host_buffer;

/// The buffers that arrays are using. NumPy and PyTorch free memory by its address alone, so this
/// finds the buffer. A header inside each one would make the allocating thread fault in a huge
/// page.
struct lent_buffers {
  static lent_buffers& all() {
    static auto* const only = new lent_buffers;  // Never destroyed: arrays are freed at exit too.
    return *only;
  }

  std::mutex mutex;
  std::unordered_map<void*, host_buffer> by_address;
};

void* allocate_recycled(std::size_t bytes) {
  [[maybe_unused]] static const bool survives_forks = os::around_fork(
      [] { lent_buffers::all().mutex.lock(); }, [] { lent_buffers::all().mutex.unlock(); });
  host_buffer buffer(std::max<std::size_t>(bytes, 1));
  void* const data = buffer.data();
  lent_buffers& lent = lent_buffers::all();
  const std::scoped_lock lock(lent.mutex);
  lent.by_address.emplace(data, std::move(buffer));
  return data;
}

/// Ends the loan of the buffer at `data`, and returns that buffer, if there is one.
auto take_back(void* data) noexcept {
  lent_buffers& lent = lent_buffers::all();
  const std::scoped_lock lock(lent.mutex);
  return lent.by_address.extract(data);
}

void free_recycled(void* data) noexcept {
  take_back(data);
}

/// NumPy's `PyDataMem_Handler`, version 1. An array keeps using the handler that allocated it.
struct numpy_handler {
  std::array<char, 127> name{"headrace"};
  std::uint8_t version = 1;
  void* context = nullptr;
  void* (*allocate)(void*, std::size_t) = try_allocate;
  void* (*allocate_zeros)(void*, std::size_t, std::size_t) = try_allocate_zeros;
  void* (*reallocate)(void*, void*, std::size_t) = try_reallocate;
  void (*free)(void*, void*, std::size_t) = [](void*, void* data, std::size_t) {
    free_recycled(data);
  };

  static void* try_allocate(void* /*context*/, std::size_t bytes) noexcept {
    try {
      return allocate_recycled(bytes);
    } catch (const std::exception&) {
      return nullptr;
    }
  }

  static void* try_allocate_zeros(void* context, std::size_t items,
                                  std::size_t item_bytes) noexcept {
    void* const data = try_allocate(context, items * item_bytes);
    return data != nullptr ? std::memset(data, 0, items * item_bytes) : nullptr;
  }

  static void* try_reallocate(void* context, void* old, std::size_t bytes) noexcept {
    void* const data = try_allocate(context, bytes);
    if (data == nullptr || old == nullptr) return data;
    const auto previous = take_back(old);
    std::memcpy(data, old, std::min(bytes, previous.mapped().size()));
    return data;
  }
};

/// The first members of PyTorch's `c10::StorageImpl`.
struct torch_storage {
  const void* virtual_functions;
  std::uint64_t reference_counts;
  void* data;
  std::unique_ptr<void, void (*)(void*)> owner;
};

}  // namespace

nb::object with_recycled_arrays(const nb::capsule& array_api, nb::handle make) {
  static numpy_handler handler;
  constexpr std::size_t index_of_set_handler = 304;  // NumPy never renumbers its C API.
  const auto set_handler = [&](nb::handle chosen) {
    const auto* functions = static_cast<PyObject* (*const*)(PyObject*)>(array_api.data());
    auto previous = nb::steal(functions[index_of_set_handler](chosen.ptr()));
    if (!previous.is_valid()) throw nb::python_error();
    return previous;
  };
  const nb::object previous = set_handler(nb::capsule(&handler, "mem_handler"));
  nb::object made;
  try {
    made = call(make);
  } catch (...) {
    set_handler(previous);
    throw;
  }
  set_handler(previous);
  return made;
}

void recycle_storage(std::uintptr_t storage, std::uintptr_t address, std::size_t bytes) {
  auto& members = *reinterpret_cast<torch_storage*>(storage);
  const void* const data = reinterpret_cast<void*>(address);
  if (members.data != data || members.owner.get() != data) return;
  // The old memory goes first, so that the process never needs the addresses for both.
  members.owner.reset();
  members.data = nullptr;
  members.owner = {allocate_recycled(bytes), free_recycled};
  members.data = members.owner.get();
}

}  // namespace binding

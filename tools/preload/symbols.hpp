/// Finding functions without going through our own `dlsym`.
#pragma once

#include <dlfcn.h>

#include <atomic>

namespace preload {

using lookup = void* (*)(void* handle, const char* name);

lookup real_dlsym() noexcept;

/// A function of the driver that the program has loaded, or of a library that was preloaded after
/// us. Null if there is none.
void* next_function(const char* name) noexcept;

/// Finds something once. There is no lock, since a finder may wait for the loader's, and a thread
/// that holds that may come here. So several threads may find it at once.
template <class Pointer, class Find>
Pointer find_once(std::atomic<Pointer>& kept, const Find& find) {
  Pointer found = kept.load(std::memory_order_acquire);
  if (found == nullptr) {
    found = reinterpret_cast<Pointer>(find());
    if (found != nullptr) kept.store(found, std::memory_order_release);
  }
  return found;
}

/// These are in hooks.cpp. `hook_for` returns what to hand out in place of `real`.
bool is_ours(const void* function) noexcept;
bool is_hooked(const char* symbol) noexcept;
void* hook_for(const char* symbol, void* real) noexcept;

}  // namespace preload

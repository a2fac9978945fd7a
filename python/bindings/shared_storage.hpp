#pragma once

#include <cstdint>
#include <memory>

namespace binding {

/// A second PyTorch storage on the memory of a given one, which keeps that memory alive even if the
/// first is given other memory. The package does not link to PyTorch, so the two types below stand
/// for its own, and agree with them only in what is used here.
class shared_storage {
 public:
  /// The addresses of `c10::newStorageImplFromRefcountedDataPtr` and of a `c10::StorageImpl`.
  shared_storage(std::uintptr_t share_function, std::uintptr_t original) {
    const storage borrowed(reinterpret_cast<storage_impl*>(original));
    const storage made = reinterpret_cast<storage (*)(const storage&)>(share_function)(borrowed);
    owned_.reset(made.impl);
  }

 private:
  struct storage_impl {
    virtual ~storage_impl() = default;
  };

  /// Its destructor is not trivial, so a function returns it in memory, as it does `c10::Storage`.
  struct storage {  // NOLINT(*-special-member-functions)
    explicit storage(storage_impl* target) noexcept : impl(target) {}
    ~storage() {}  // NOLINT(modernize-use-equals-default)
    storage_impl* impl;
  };

  std::unique_ptr<storage_impl> owned_;  // Nothing else refers to it.
};

}  // namespace binding

#pragma once

#include "host/copy_loops.hpp"
#include "plan/staging_plan.hpp"
#include "transfer/payload.hpp"

namespace headrace::detail {

/// One range of bytes, unchanged.
class contiguous final : public payload {
 public:
  contiguous(const staging_plan& plan, std::span<std::byte> dst, const std::byte* src,
             bool untouched)
      : upload_(plan.way == direction::upload),
        untouched_(untouched),
        dst_(dst),
        src_(src),
        copy_(best_copy_loop(plan.target)) {}

  [[nodiscard]] std::size_t bytes() const noexcept override { return dst_.size(); }

  void move_on_host(extent part, std::byte* staged) const noexcept override {
    if (upload_) {
      copy_(staged, src_ + part.offset, part.size);
    } else {
      copy_(&dst_[part.offset], staged, part.size);
    }
  }

  void move_on_device(extent part, std::byte* staged, stream_handle stream) const override {
    if (upload_) {
      the_driver().copy(&dst_[part.offset], staged, part.size, stream);
    } else {
      the_driver().copy(staged, src_ + part.offset, part.size, stream);
    }
  }

  [[nodiscard]] std::span<std::byte> untouched() const noexcept override {
    return untouched_ ? dst_ : std::span<std::byte>{};
  }

 private:
  bool upload_;
  bool untouched_;
  std::span<std::byte> dst_;
  const std::byte* src_;
  copy_loop copy_;
};

}  // namespace headrace::detail

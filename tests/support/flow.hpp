/// Work for the launch callbacks of pipelines, queues and batchers.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <span>

#include "support/gpu.hpp"

/// Queues dst = 3 * a + b + 1 for each byte. It can be captured. The context must be current, as it
/// is in a launch callback.
void queue_mix(std::span<std::byte> dst, byte_view a, byte_view b, hr::stream_ref stream);
bytes mixed(byte_view a, byte_view b);

/// A launch callback for one input and one output, which gets `mixed(input, input)`.
inline void mix_one(hr::stream_ref stream, byte_view in, std::span<std::byte> out) {
  queue_mix(out, in, in, stream);
}

/// Polls for up to 20 seconds.
testing::AssertionResult eventually(const std::function<bool()>& condition);

/// Holds up whoever passes it, until it is opened or destroyed.
class gate {
 public:
  gate() = default;
  gate(const gate&) = delete;
  gate& operator=(const gate&) = delete;
  ~gate() { open(); }

  void open() { *open_ = true; }
  [[nodiscard]] auto passer() const {
    return [open = open_] { EXPECT_TRUE(eventually([&] { return open->load(); })); };
  }

 private:
  std::shared_ptr<std::atomic<bool>> open_ = std::make_shared<std::atomic<bool>>(false);
};

#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <stdexcept>
#include <streambuf>
#include <string>

struct gzFile_s;

namespace profile {

/// Its message goes on from the name of the file.
struct bad_trace : std::runtime_error {
  using std::runtime_error::runtime_error;
};

[[noreturn]] void refuse_size(const std::string& limit);

/// The bytes of a trace file, unpacked if it is gzipped. Reading throws `bad_trace` if the file is
/// unreadable or too large. An archive that is cut short just ends, as a plain file would.
class trace_input : public std::streambuf {
 public:
  explicit trace_input(const std::string& path);

  [[nodiscard]] bool ended() const noexcept { return ended_; }

 protected:
  int_type underflow() override;

 private:
  std::unique_ptr<gzFile_s, int (*)(gzFile_s*)> file_;
  std::array<char, 1U << 16U> buffer_{};
  std::uint64_t bytes_read_ = 0;
  bool ended_ = false;
};

}  // namespace profile

#include "doctor/disk.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <filesystem>
#include <random>
#include <stdexcept>
#include <vector>

#include <headrace/file.hpp>

#include "common/files.hpp"
#include "common/timing.hpp"

namespace doctor {

disk_speeds measure_disk(const host_info& host) {
  constexpr std::size_t smallest_bytes = 4 << 20U;
  const std::size_t largest_bytes = std::min<std::size_t>(256 << 20U, host.free_memory_bytes / 8);
  disk_speeds found{.folder = std::filesystem::current_path()};
  std::string name = ".headrace-doctor-XXXXXX";
  const int descriptor = mkstemp(name.data());
  if (descriptor < 0) tools::fail_to("write to", found.folder);
  const tools::owned_file scratch(fdopen(descriptor, "w+b"));
  unlink(name.c_str());
  headrace::file file("/proc/self/fd/" + std::to_string(descriptor), headrace::file_mode::update);

  std::mt19937_64 random(std::random_device{}());
  // The file grows until writing it takes long enough to time, so a slow disk takes no longer.
  for (std::size_t bytes = smallest_bytes;; bytes *= 4) {
    std::vector<std::uint64_t> sent(bytes / sizeof(std::uint64_t));
    std::ranges::generate(sent, std::ref(random));
    const double writing = tools::seconds_of([&] {
      file.write(0, sent.data(), bytes);
      file.sync();
    });
    if (writing < 0.1 && 4 * bytes <= largest_bytes) continue;

    std::vector<std::uint64_t> received(sent.size());
    posix_fadvise(descriptor, 0, 0, POSIX_FADV_DONTNEED);
    const double reading = tools::seconds_of([&] { file.read(received.data(), 0, bytes); });
    if (received != sent) throw std::runtime_error("a file came back with other bytes");
    found.write = static_cast<double>(bytes) / writing;
    found.read = static_cast<double>(bytes) / reading;
    return found;
  }
}

}  // namespace doctor

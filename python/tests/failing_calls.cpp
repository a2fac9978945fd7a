/// Makes system calls on files fail, stall or kill the process. The tests preload this library, and
/// set its variables through ctypes. It includes no header that declares the functions it replaces.
#include <dlfcn.h>
#include <linux/fcntl.h>

#include <atomic>
#include <cerrno>
#include <chrono>
#include <cstddef>
#include <cstdlib>
#include <thread>

// NOLINTBEGIN(*-avoid-non-const-global-variables)
extern "C" {
std::atomic<int> calls_until_fault{
    0};                             ///< Counts down. The call that brings it to 0 has the fault.
std::atomic<int> fault{0};          ///< The `errno` to fail with, or 0 to end the process.
std::atomic<int> refused_flags{0};  ///< Opening with all of these flags fails.
std::atomic<int> refuses_reservations{0};
std::atomic<int> refuses_aligned_reads{0};  ///< As a file system does that cannot do direct I/O.
std::atomic<int> aligned_reads{0};
std::atomic<int> holds_reads{0};  ///< Reads of a page or more wait while this is set.
std::atomic<int> held_reads{0};
}
// NOLINTEND(*-avoid-non-const-global-variables)

namespace {

template <class Result, class... Arguments>
Result pass_on(const char* name, int refusal, Arguments... arguments) {
  if (calls_until_fault > 0 && calls_until_fault.fetch_sub(1) == 1) {
    if (fault == 0) std::_Exit(9);
    refusal = fault;
  }
  if (refusal == 0) {
    return reinterpret_cast<Result (*)(Arguments...)>(dlsym(RTLD_NEXT, name))(arguments...);
  }
  errno = refusal;
  return -1;
}

int refusal_of(int flags) {
  const auto refused = static_cast<unsigned>(refused_flags);
  return refused != 0 && (static_cast<unsigned>(flags) & refused) == refused ? EOPNOTSUPP : 0;
}

}  // namespace

// NOLINTBEGIN(*-swappable-parameters, *-inconsistent-declaration-parameter-name)
extern "C" {

int open(const char* path, int flags, unsigned mode) {
  return pass_on<int>("open", refusal_of(flags), path, flags, mode);
}
int openat(int folder, const char* path, int flags, unsigned mode) {
  return pass_on<int>("openat", refusal_of(flags), folder, path, flags, mode);
}
int fallocate(int file, int mode, long offset, long bytes) {
  return pass_on<int>("fallocate", refuses_reservations != 0 ? EOPNOTSUPP : 0, file, mode, offset,
                      bytes);
}
int fchmod(int file, unsigned mode) {
  return pass_on<int>("fchmod", 0, file, mode);
}
int madvise(void* data, std::size_t bytes, int advice) noexcept {
  return pass_on<int>("madvise", 0, data, bytes, advice);
}
long pwrite(int file, const void* data, std::size_t bytes, long offset) {
  return pass_on<long>("pwrite", 0, file, data, bytes, offset);
}
long pread(int file, void* data, std::size_t bytes, long offset) {
  if (bytes >= 4096 && holds_reads != 0) {
    ++held_reads;
    while (holds_reads != 0) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  const bool aligned =
      (reinterpret_cast<std::size_t>(data) | bytes | static_cast<std::size_t>(offset)) % 4096 == 0;
  if (aligned) ++aligned_reads;
  return pass_on<long>("pread", aligned && refuses_aligned_reads != 0 ? EINVAL : 0, file, data,
                       bytes, offset);
}
int fsync(int file) {
  return pass_on<int>("fsync", 0, file);
}
int linkat(int from, const char* old_name, int to, const char* new_name, int flags) noexcept {
  return pass_on<int>("linkat", 0, from, old_name, to, new_name, flags);
}
int renameat(int from, const char* old_name, int to, const char* new_name) noexcept {
  return pass_on<int>("renameat", 0, from, old_name, to, new_name);
}
int unlink(const char* path) noexcept {
  return pass_on<int>("unlink", 0, path);
}
}
// NOLINTEND(*-swappable-parameters, *-inconsistent-declaration-parameter-name)

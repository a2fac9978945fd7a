#include "os/replacement.hpp"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <tuple>

#include "base/fail.hpp"
#include "os/linux/advice.hpp"
#include "os/linux/file_links.hpp"
#include "os/pages.hpp"

namespace headrace::detail {
namespace {

/// Unlike `canonical`, this also follows a link whose target does not exist yet.
std::filesystem::path link_target(std::filesystem::path path) {
  constexpr int most_links = 40;  // As in Linux, which then reports the loop.
  for (int links = 0; links < most_links; ++links) {
    std::error_code no_link;
    const std::filesystem::path next = std::filesystem::read_symlink(path, no_link);
    if (no_link) return path;
    path = path.parent_path() / next;
  }
  fail_on_file("replace", path, std::make_error_code(std::errc::too_many_symbolic_link_levels));
}

/// Whether a store into reserved space cannot fail for lack of space, and so raise SIGBUS. That
/// rules out file systems that copy on write, and those on a network.
bool honours_reservations(const descriptor& file) {
  struct statfs system{};
  return fstatfs(file.get(), &system) == 0 &&
         (system.f_type == EXT4_SUPER_MAGIC || system.f_type == XFS_SUPER_MAGIC ||
          system.f_type == TMPFS_MAGIC);
}

/// A temporary file's name in `folder`, if it has one. The destructor removes the file.
struct temporary_name {
  explicit temporary_name(const descriptor& in) noexcept : folder(in) {}
  temporary_name(const temporary_name&) = delete;
  temporary_name& operator=(const temporary_name&) = delete;
  ~temporary_name() {
    if (!name.empty() && owner == getpid()) unlinkat(folder.get(), name.c_str(), 0);
  }

  const descriptor& folder;
  std::string name;
  pid_t owner = getpid();  // A forked child leaves the file alone.
};

/// Where the file system allows, the file has no name until `commit`.
class linux_replacement final : public replacement {
 public:
  linux_replacement(const std::filesystem::path& path, const replace_options& options);

  [[nodiscard]] const descriptor& file() const noexcept override { return file_; }
  [[nodiscard]] bool is_mapped() const noexcept override { return mapping_ != nullptr; }
  [[nodiscard]] std::error_code write(extent range, const std::byte* src) const noexcept override;
  void commit() override;

 private:
  void create();
  void take_permissions(const std::filesystem::path& model);
  void reserve(std::uint64_t bytes);
  [[noreturn]] void fail_to(std::string_view action) const;

  std::filesystem::path target_;
  bool durable_;
  descriptor folder_;  // It stays right if the process changes its working directory.
  temporary_name temporary_{folder_};
  descriptor file_;
  file_mapping mapping_;
};

linux_replacement::linux_replacement(const std::filesystem::path& path,
                                     const replace_options& options)
    : target_(options.follow_link ? link_target(path) : path),
      durable_(options.durable),
      folder_(open((target_.parent_path() / ".").c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC)) {
  if (!folder_) fail_to("create");
  create();
  take_permissions(options.permissions_of.empty() ? target_ : options.permissions_of);
  if (options.bytes != 0) reserve(options.bytes);
}

void linux_replacement::fail_to(std::string_view action) const {
  fail_on_file(action, target_, last_system_error());
}

void linux_replacement::create() {
  file_ = descriptor(openat(folder_.get(), ".", O_TMPFILE | O_RDWR | O_CLOEXEC, 0666));
  if (file_ && access(link_to(file_).c_str(), F_OK) == 0) return;  // `commit` needs that link.
  std::string name = random_name();
  file_ =
      descriptor(openat(folder_.get(), name.c_str(), O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, 0666));
  if (!file_) fail_to("create");
  temporary_.name = std::move(name);
}

/// Also refuses to replace a file that a plain `open` for writing would refuse.
void linux_replacement::take_permissions(const std::filesystem::path& model) {
  struct stat old{};
  if (stat(model.c_str(), &old) != 0) {
    if (errno != ENOENT || !target_.has_filename()) fail_to("replace");
    return;
  }
  if (S_ISDIR(old.st_mode)) {
    fail_on_file("replace", target_, std::make_error_code(std::errc::is_a_directory));
  }
  if (!S_ISREG(old.st_mode)) {
    fail(errc::invalid_argument, model.string(), " is a pipe or a device, and no regular file");
  }
  if (faccessat(AT_FDCWD, model.c_str(), W_OK, AT_EACCESS) != 0 && errno == EACCES) {
    fail_on_file("replace", model, last_system_error());
  }
  // Only root may give a file away, but the owner may give it to one of their groups.
  if (fchown(file_.get(), old.st_uid, old.st_gid) != 0) {
    std::ignore = fchown(file_.get(), static_cast<uid_t>(-1), old.st_gid);
  }
  // A file system that has no modes refuses with one of these three codes.
  if (fchmod(file_.get(), old.st_mode & ACCESSPERMS) != 0 && errno != EPERM &&
      errno != EOPNOTSUPP && errno != ENOSYS) {
    fail_to("set the mode of");
  }
}

void linux_replacement::reserve(std::uint64_t bytes) {
  const auto size = static_cast<off_t>(bytes);
  if (TEMP_FAILURE_RETRY(fallocate(file_.get(), 0, 0, size)) != 0) {
    if (errno != EOPNOTSUPP && errno != ENOSYS) fail_to("reserve space for");
    std::ignore = ftruncate(file_.get(), size);  // If that is refused too, the writes extend it.
    return;
  }
  // The disk is the limit of a durable file, and writeback would make each mapped page fault again.
  if (durable_ || !honours_reservations(file_)) return;
  void* const mapped = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file_.get(), 0);
  if (mapped == MAP_FAILED) return;
  mapping_ = {static_cast<std::byte*>(mapped), {.bytes = bytes}};
  madvise(mapped, bytes, MADV_HUGEPAGE);
}

std::error_code linux_replacement::write(extent range, const std::byte* src) const noexcept {
  if (mapping_ && range.end() <= mapping_.get_deleter().bytes) {
    static const auto page_bytes = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
    std::byte* const dst = mapping_.get() + range.offset;
    const std::size_t skew = range.offset % page_bytes;
    // One thread zeroes a whole huge page while the others that need it wait. So each huge page is
    // faulted in ahead of its writers, and many are zeroed at once.
    constexpr std::size_t lead_bytes = 32 * MiB;
    const std::size_t ahead = round_up(range.offset, huge_page_bytes) + lead_bytes;
    if (ahead < range.end() + lead_bytes &&
        ahead + huge_page_bytes <= mapping_.get_deleter().bytes) {
      madvise(mapping_.get() + ahead, huge_page_bytes, populate_write);
    }
    // Where a store would raise SIGBUS, this call fails instead, and `pwrite` then gives the cause.
    if (madvise(dst - skew, range.size + skew, populate_write) == 0) {
      std::memcpy(dst, src, range.size);
      return {};
    }
  }
  if (const std::error_code failure = file_.write(range, src)) return failure;
  // The disk gets each block soon after its writers have moved on, instead of all at `commit`.
  constexpr std::size_t block_bytes = 8 * MiB;
  if (const std::size_t block = range.end() / block_bytes;
      durable_ && block >= 2 && block != range.offset / block_bytes) {
    sync_file_range(file_.get(), static_cast<off_t>((block - 2) * block_bytes), block_bytes,
                    SYNC_FILE_RANGE_WRITE);
  }
  return {};
}

void linux_replacement::commit() {
  mapping_.reset();
  if (durable_) file_.sync(target_);
  // A network file system may report a failed write only when a descriptor is closed.
  if (close(fcntl(file_.get(), F_DUPFD_CLOEXEC, 0)) != 0) fail_to("finish");
  if (temporary_.name.empty()) {
    std::string name = random_name();
    if (linkat(AT_FDCWD, link_to(file_).c_str(), folder_.get(), name.c_str(), AT_SYMLINK_FOLLOW) !=
        0) {
      fail_to("finish");
    }
    temporary_.name = std::move(name);
  }
  if (renameat(folder_.get(), temporary_.name.c_str(), folder_.get(), target_.filename().c_str()) !=
      0) {
    fail_to("replace");
  }
  temporary_.name.clear();
  if (!durable_) return;
  const descriptor listing(openat(folder_.get(), ".", O_RDONLY | O_CLOEXEC));
  if (listing) {
    listing.sync(target_);
  } else if (errno != EACCES || syncfs(file_.get()) != 0) {  // A folder need not be readable.
    fail_to("sync");
  }
}

}  // namespace

std::unique_ptr<replacement> replacement::of(const std::filesystem::path& path,
                                             const replace_options& options) {
  return std::make_unique<linux_replacement>(path, options);
}

}  // namespace headrace::detail

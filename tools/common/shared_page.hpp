/// How a command hears from the libraries that it loads into a program and its children: through a
/// nameless file that they all map. It outlives their crashes, and nothing is left to clean up.
///
/// The file starts with a `Page`, whose first member is `magic`. This header needs no C++ library.
#pragma once

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <utility>

namespace tools {

/// Null on any failure. The path is that of a descriptor of the command's. Once that has exited,
/// it may name anything.
template <class Page>
Page* attach_page(const char* path) noexcept {
  struct stat about{};
  if (path == nullptr || stat(path, &about) != 0 || !S_ISREG(about.st_mode) ||
      about.st_nlink != 0 || std::cmp_less(about.st_size, sizeof(Page))) {
    return nullptr;
  }
  const int file = open(path, O_RDWR | O_CLOEXEC);
  if (file < 0) return nullptr;
  void* const data = mmap(nullptr, sizeof(Page), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  close(file);
  if (data == MAP_FAILED) return nullptr;
  if (static_cast<Page*>(data)->magic == Page::expected_magic) return static_cast<Page*>(data);
  munmap(data, sizeof(Page));
  return nullptr;
}

}  // namespace tools

#pragma once

#include <pthread.h>
#include <sys/stat.h>

#include <mutex>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "profile/spool.hpp"

namespace profile {

/// A process's access to the spool. Any thread may use it, so it is never destroyed.
class spool_writer {
 public:
  /// Null if the path names no spool.
  static spool_writer* open(const char* path);

  /// Whether the spool takes no more. That ends recording in every process at once.
  [[nodiscard]] bool stopped() const {
    return header_.stopped_at.load(std::memory_order_relaxed) != 0;
  }

  void add(const event& entry) { append(entry, {}); }

  /// The number of a text, which is written at its first use. Never 0.
  std::uint32_t intern(std::string_view text);

  /// Adds a fact about the process.
  void note(event_kind kind, std::string_view text) { add({.name = intern(text), .kind = kind}); }

 private:
  struct block {
    spool_writer* owner = nullptr;
    event* events = nullptr;
    std::size_t used = block_events;
  };

  struct text_hash : std::hash<std::string_view> {
    using is_transparent = void;
  };

  spool_writer(std::string path, spool_header& header);

  void append(event entry, std::string_view text);
  block& own_block();
  bool renew(block& full);

  const std::string path_;
  struct stat identity_{};
  spool_header& header_;
  const std::uint32_t process_;
  pthread_key_t key_{};

  std::mutex mutex_;
  std::vector<block*> spare_;  // Those of threads that have ended.
  std::unordered_map<std::string, std::uint32_t, text_hash, std::equal_to<>> texts_;
  std::size_t text_bytes_ = 0;
};

}  // namespace profile

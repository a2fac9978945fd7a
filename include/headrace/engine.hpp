#pragma once

#include <headrace/copy.hpp>
#include <headrace/export.hpp>
#include <headrace/stream.hpp>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>

namespace headrace {

namespace detail {
class engine_core;
}

/// An empty field takes the environment variable named beside it, and failing that its default.
struct engine_options {
  /// Default: the calling thread's current GPU, or GPU 0 if it has none.
  std::optional<int> device{};
  /// HEADRACE_THREADS, 1 to 32. The most threads that copy at once, the caller included.
  /// Default: this process's share of the CPUs, up to 16.
  std::optional<int> threads{};
  /// HEADRACE_PINNED_BUDGET, 2 MiB to 2 GiB, or 0 for no staging. Default: 128 MiB.
  std::optional<std::size_t> pinned_budget_bytes{};
  /// HEADRACE_NUMA_NODE. Where the workers and the staging memory live. Default: the GPU's node.
  std::optional<int> numa_node{};
};

/// Counts since the engine was made. Each byte of a copy is counted once, when it is queued.
struct engine_stats {
  std::uint64_t copies = 0;
  std::uint64_t staged_bytes = 0;    ///< Went through the engine's pinned memory.
  std::uint64_t direct_bytes = 0;    ///< Went to the driver, since staging could not help.
  std::uint64_t fallback_bytes = 0;  ///< Went to the driver, since no staging lane was ready.
  std::size_t pinned_bytes = 0;      ///< Staging memory held now.
  int threads = 0;                   ///< `engine_options::threads` as resolved.
};

/// The worker threads and staging memory that serve one GPU. Any thread may call it at any time.
class HEADRACE_API engine {
 public:
  /// Starts the workers and pins the first lane, so that the first copy is already fast.
  explicit engine(const engine_options& options = {});
  engine(engine&&) noexcept;
  engine& operator=(engine&&) noexcept;
  /// Unpins the staging memory, which waits for the GPU. Live transfers put that off.
  ~engine();

  /// As the free functions, for copies that involve this engine's GPU.
  void copy(void* dst, const void* src, std::size_t bytes, stream_ref stream = {});
  [[nodiscard]] transfer copy_async(void* dst, const void* src, std::size_t bytes,
                                    stream_ref stream = {});

  [[nodiscard]] engine_stats stats() const;

 private:
  std::shared_ptr<detail::engine_core> core_;
};

/// The counts of the engine that the free functions use for a GPU (default: the current one).
[[nodiscard]] HEADRACE_API engine_stats stats(std::optional<int> device = {});

}  // namespace headrace

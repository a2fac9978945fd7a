#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include <headrace/copy.hpp>

#include "copies/park/channel_pool.hpp"
#include "copies/park/parked_data.hpp"

namespace headrace::detail {

/// What `park` and `fetch` keep for one GPU: pinned memory, channels, and a list of the queued work
/// that still needs parked data. Any thread may call any function.
class parking_lot : public std::enable_shared_from_this<parking_lot> {
 public:
  using clock = std::chrono::steady_clock;
  /// How long a channel is kept without use.
  static constexpr clock::duration keep_time = std::chrono::seconds(10);

  /// Queued work that uses parked data.
  struct work {
    std::shared_ptr<parked_data> data;
    shared_event done;
    transfer unpacked_copy{};
  };

  /// A reset of the GPU starts a new lot.
  static std::shared_ptr<parking_lot> of(int gpu);
  explicit parking_lot(const context& owner);

  [[nodiscard]] const context& owner() const noexcept { return owner_; }
  [[nodiscard]] channel_pool& channels() noexcept { return channels_; }
  [[nodiscard]] size_predictor& predictor() noexcept { return predictor_; }

  /// Before it gives up, this calls `unpin_unused`.
  std::vector<pinned_store::allocation> allocate(std::span<const pinned_store::request> requests);
  /// Waits for the queued work, and unpins the blocks that are then unused. Unpinning waits for the
  /// whole GPU, and blocks every thread's driver calls meanwhile. So only the program's own calls
  /// may do it: on a thread of Headrace's, it could hang a program whose GPU waits for such a call.
  void unpin_unused();

  /// Calls `end_use` on the work's data once it is done. It is checked after the earlier work of
  /// `stream_id`.
  void add(std::uint64_t stream_id, work queued);
  /// Ends the work that is done. Returns whether other work remains.
  bool collect();

  /// Starts a thread, if there is none, that ends the queued work and frees unused channels. The
  /// thread lasts only until nothing is left to do.
  void clean_up_later() noexcept;
  /// One round of that thread, which frees the channels last used before `time`. Returns whether
  /// anything is left to do.
  bool clean_up(clock::time_point time);

 private:
  void clean_up_until_done() noexcept;

  context owner_;
  pinned_store store_;
  channel_pool channels_;
  size_predictor predictor_;
  std::mutex mutex_;  // The only driver call under it is the query of an event.
  std::map<std::uint64_t, std::deque<work>> queued_;
  std::atomic<std::uint64_t> clean_up_requests_{0};  // 0 while there is no thread.
};

}  // namespace headrace::detail

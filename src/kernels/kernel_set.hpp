#pragma once

#include <array>
#include <cstddef>

#include "driver/handles.hpp"
#include "kernels/elements.hpp"
#include "kernels/parking.hpp"
#include "kernels/segments.hpp"

namespace headrace::detail {

using longest_segment_list = segment_list<segment_capacities.back()>;

/// Headrace's kernels in one context. Every function needs that context entered.
class kernel_set {
 public:
  /// Returns the context's kernels, which last as long as it does. The first call loads them, and
  /// so waits for the GPU's queued work. Null if this driver or GPU cannot load them.
  static const kernel_set* of(const context_scope& scope);

  void copy(const longest_segment_list& list, stream_handle stream) const;
  void write_array(const element_task& task, stream_handle stream) const;
  void read_array(const element_task& task, stream_handle stream) const;
  void unpack(const element_task& task, stream_handle stream) const;
  void pack_parcel(const parcel_task& task, stream_handle stream) const;
  void unpack_parcel(const parcel_task& task, stream_handle stream) const;

 private:
  std::array<kernel_handle, 8> functions_{};
};

}  // namespace headrace::detail

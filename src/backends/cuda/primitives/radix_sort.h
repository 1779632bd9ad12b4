// A stable sort of small integers in linear time, for grouping a scatter's updates by their places.
#pragma once

#include "backends/cuda/primitives/primitives.h"

namespace temper::cuda {

Function compile_radix_sort(const PrimitiveRequest& request);

/// It refers to the function.
class RadixSort {
 public:
  /// For `count` keys of type i64, from -1 to under `limit`. The count is positive and fits in 31 bits.
  RadixSort(const Function& function, int64_t count, int64_t limit);

  int64_t workspace_bytes() const;
  int kernel_count() const { return 2 * passes_; }
  /// Returns where in the workspace the u32 positions of the keys will be, in sorted order.
  void* run(const void* keys, void* workspace, Stream& stream) const;

 private:
  const Function& function_;
  int64_t count_;
  int64_t list_bytes_;
  int64_t span_;
  int64_t blocks_;
  int passes_;
};

}  // namespace temper::cuda

// A stable sort in linear time, for long rows, and for grouping a scatter's updates by destination.
#pragma once

#include "backends/cuda/primitives/primitives.h"

namespace temper::cuda {

/// It refers to the function, which is `radix_sort.cuh`.
class RadixSort {
 public:
  /// For `rows` rows of `count` keys, which differ in their lowest `key_bits`. The count is positive and fits in 31
  /// bits.
  RadixSort(const Function& function, int64_t rows, int64_t count, int key_bits);

  int64_t workspace_bytes() const;
  int kernel_count() const { return 2 * passes_; }
  /// Returns where the positions of the keys will be, in sorted order: in the workspace as u32; or, given `results`,
  /// there as i64, and only the first `result_count` of each row.
  void* run(const void* keys, void* workspace, Stream& stream, void* results = nullptr, int64_t result_count = 0) const;

 private:
  const Function& function_;
  int64_t rows_;
  int64_t count_;
  int64_t list_bytes_;
  int64_t span_;
  int64_t blocks_;  // Of a row.
  int passes_;
};

}  // namespace temper::cuda

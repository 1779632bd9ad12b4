// The online softmax of attention, under the terms of `kernels.h`. A vector's lanes are queries, so no step sums or
// compares across lanes.
#pragma once

#include "backends/cpu/simd/kernels.h"

namespace temper::cpu {

/// The scores of some keys for a panel of queries. Every row has `width` elements, a multiple of the lanes.
struct ScoreBlock {
  static constexpr int kKeyMultiple = 4;

  float* scores = nullptr;  ///< A row for each key, and room for a multiple of `kKeyMultiple` rows.
  int64_t keys = 0;
  int64_t width = 0;
  float scale = 1;
  // Either may be null. They are laid out as the scores are.
  const float* mask = nullptr;
  const float* keep = nullptr;
  int64_t diagonal = 0;  ///< Query `i` sees the keys up to `i + diagonal`.

  // What the blocks so far have given: the largest score, and relative to it the total weight and the weighted values.
  float* largest = nullptr;
  float* totals = nullptr;
  float* sums = nullptr;
  int64_t sum_rows = 0;
};

/// Both are NaN if any element is.
struct Extremes {
  float least;
  float greatest;
};

struct BlockSoftmaxKernels {
  /// Turns the scores into weights, and brings the totals and the sums to the new largest score.
  void (*weigh)(const ScoreBlock& block);
  /// The same, but each two rows of weights become one of bf16 pairs. An odd last row is paired with zeros.
  void (*weigh_in_pairs)(const ScoreBlock& block);
  /// Multiplies each column by its factor. A factor of zero gives zeros, whatever the column held.
  void (*normalise)(float* sums, int64_t rows, int64_t width, const float* factors);
  Extremes (*extremes)(const Rows& rows, int64_t columns);
  /// Writes a row for each column, filled up to whole vectors with copies of its last element.
  void (*transpose)(const Rows& rows, int64_t columns, float* to, int64_t to_stride);
};
const BlockSoftmaxKernels& block_softmax_kernels(InstructionSet set);

}  // namespace temper::cpu

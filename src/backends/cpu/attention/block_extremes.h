// The least and greatest element of each block of an operand, found once in a run. Of a mask they tell which blocks of
// scores it leaves alone or hides, and of the keys how large a score can be.
#pragma once

#include "backends/cpu/attention/attention_operands.h"
#include "backends/cpu/simd/softmax.h"

namespace temper::cpu {

class BlockExtremes {
 public:
  /// Blocks have `block_rows` rows, but for the last, and the columns of a part of `columns`.
  BlockExtremes(const Host& host, const HeadMatrices& matrices, int64_t block_rows, Partition columns,
                WorkspaceLayout& workspace);

  void find(const Arguments& arguments) const;

  // These need `find` to have run.
  Extremes at(void* workspace, int64_t head, int64_t row_block, int64_t column_block) const;
  /// The largest magnitude in a head's matrix, or NaN.
  double magnitude(void* workspace, int64_t head) const;
  bool has_block_below(void* workspace, float limit) const;

 private:
  int64_t blocks_each() const { return row_blocks_ * columns_.parts; }

  const Host& host_;
  const HeadMatrices& matrices_;
  int64_t block_rows_;
  int64_t distinct_rows_;
  int64_t row_blocks_;
  Partition columns_;
  Partition tasks_;
  Region extremes_;
  Region scratch_;
};

/// NaN if they are.
double magnitude_of(const Extremes& extremes);

}  // namespace temper::cpu

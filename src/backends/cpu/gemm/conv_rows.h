// Indirect convolution. The im2col matrix is never stored: a table says where each tap of each output pixel reads, and
// points at zeros for the padding.
#pragma once

#include "backends/cpu/gemm/conv_geometry.h"
#include "backends/cpu/simd/kernels.h"
#include "backends/cpu/workspace.h"

namespace temper::cpu {

/// A row of the matrix is `count` runs of adjacent elements.
struct Runs {
  int64_t count = 1;
  int64_t length = 0;
  /// With few channels, as in a network's first layer, one run covers all the taps along the width. Where it reaches
  /// into the padding, it is read from a copy.
  bool span_width = false;

  static Runs of(const ConvGeometry& conv);
};

class ConvRows {
 public:
  ConvRows(const ConvGeometry& conv, int64_t most_rows, int threads, WorkspaceLayout& workspace);

  const ConvGeometry& geometry() const { return conv_; }
  /// Returns the rows of the first group; other groups add their channel offset. Valid until the thread's next call.
  Rows find(const float* x, int64_t first_row, int64_t rows, void* workspace, int thread) const;

 private:
  /// Where a tap reads along an axis, or -1 for the padding.
  int64_t source(const ConvAxis& axis, int64_t position, int64_t tap) const;
  /// For `count` pixels of an output line from `first_x` on, and the input line `line`, which is null in the padding.
  void fill_taps(const float* line, int64_t first_x, int64_t count, const float** table, int64_t table_stride) const;
  void fill_spans(const float* line, int64_t first_x, int64_t count, const float** table, float*& copies) const;

  ConvGeometry conv_;
  Runs runs_;
  std::vector<float> zeros_;
  Region table_;
  Region copies_;
};

}  // namespace temper::cpu

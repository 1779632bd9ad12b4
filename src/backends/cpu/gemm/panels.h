// Weights as panels: a matrix is cut into groups of columns, and each group is stored as [K, columns].
#pragma once

#include <algorithm>
#include <optional>
#include <span>

#include "backends/cpu/simd/kernels.h"
#include "support/integers.h"

namespace temper::cpu {

/// All panels but the last are full. That one is padded to whole vectors. By default they are as wide as the kernels
/// take.
class Panels {
 public:
  Panels(const GemmKernels& kernels, int64_t columns, int64_t depth, std::optional<int64_t> panel_columns = {})
      : kernels_(kernels),
        panel_columns_(panel_columns.value_or(kernels.panel_columns)),
        columns_(columns),
        depth_(depth) {}

  int64_t count() const { return ceil_div(columns_, panel_columns_); }
  int64_t elements() const { return checked_mul(round_up(columns_, kernels_.lanes), depth_); }
  int64_t first_column(int64_t panel) const { return std::min(panel * panel_columns_, columns_); }
  int64_t columns(int64_t panel) const { return first_column(panel + 1) - first_column(panel); }
  int64_t width(int64_t panel) const { return round_up(columns(panel), kernels_.lanes); }
  int64_t offset(int64_t panel) const { return first_column(panel) * depth_; }

  std::span<const float> slice(const float* packed, int64_t panel, int64_t first_k, int64_t depth) const {
    return {packed + offset(panel) + first_k * width(panel), static_cast<size_t>(depth * width(panel))};
  }

  /// Element (column, k) of the matrix is at `from[column * column_stride + k * depth_stride]`.
  void pack(int64_t panel, const float* from, int64_t column_stride, int64_t depth_stride, float* packed) const {
    kernels_.pack(from + first_column(panel) * column_stride, column_stride, depth_stride, columns(panel), depth_,
                  packed + offset(panel));
  }

  /// Multiplies by every panel, over the first `gemm.depth` elements of K. `next` is the memory to prefetch for the
  /// following call.
  void multiply(PanelGemm gemm, const float* packed, std::span<const float> next = {}) const {
    const Destination to = gemm.to;
    for (int64_t panel = 0; panel < count(); ++panel) {
      gemm.panel = packed + offset(panel);
      gemm.columns = columns(panel);
      gemm.to = to.at(0, first_column(panel));
      gemm.fetch_ahead = panel + 1 < count() ? slice(packed, panel + 1, 0, gemm.depth) : next;
      kernels_.multiply(gemm);
    }
  }

 private:
  const GemmKernels& kernels_;
  int64_t panel_columns_;
  int64_t columns_;
  int64_t depth_;
};

}  // namespace temper::cpu

// Recognising the epilogues of quantised networks.
#pragma once

#include <limits>
#include <optional>

#include "loop/program.h"

namespace temper::loop {

/// `sum * scale + shift + (residual - residual_zero) * residual_factor`, stored as f32 or quantised to bytes.
/// Everything is in f32, and each operation is rounded, in this order. The defaults change no value.
struct ScaledEpilogue {
  /// A dense f32 input with an element for each column, or else a constant.
  struct ByColumn {
    std::optional<int> input;
    float constant;
  };
  /// `clamp(round(max(x, floor) / divisor) + zero, low, high)`
  struct Grid {
    float floor = -std::numeric_limits<float>::infinity();
    float divisor = 1;
    float zero = 0;
    float low = 0;
    float high = 0;
  };

  bool has_integer_sums = false;  ///< They are i32, and otherwise f32.
  ByColumn scale{.constant = 1};
  ByColumn shift{.constant = -0.F};
  std::optional<int> residual;  ///< An input: dense, of the output's size, and f32 or u8.
  float residual_zero = 0;
  float residual_factor = 1;
  std::optional<Grid> grid;  ///< If the output is u8 or i8.
  Dim output_row_stride;
};

std::optional<ScaledEpilogue> recognise_scaled_epilogue(const Program& epilogue);

}  // namespace temper::loop

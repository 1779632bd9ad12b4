// Recognising the epilogues of quantised and 16-bit networks, which are chains of a few kinds of arithmetic.
#pragma once

#include <limits>
#include <optional>
#include <vector>

#include "loop/problem.h"
#include "loop/program.h"

namespace temper::loop {

/// Stages that each work on the result of the one before, which is then stored as floats or quantised to bytes.
/// Everything is in f32, and each operation is rounded, in this order. The defaults change no value.
struct ScaledEpilogue {
  /// A dense input of floats with an element for each column, or else a constant.
  struct ByColumn {
    std::optional<int> input;
    float constant;
    bool is_negated = false;  ///< Only an input is.
  };
  /// `activation(clamp(x * scale + shift + (residual - residual_zero) * residual_factor, low, high))`
  struct Stage {
    ByColumn scale{.constant = 1};
    ByColumn shift{.constant = -0.F};
    std::optional<int> residual;  ///< An input: dense, of the output's size, and of floats or u8.
    float residual_zero = 0;
    float residual_factor = 1;
    float low = -std::numeric_limits<float>::infinity();
    float high = std::numeric_limits<float>::infinity();
    /// Never a ReLU or a clamp, and none in the last stage.
    SimpleEpilogue::Activation activation = SimpleEpilogue::Activation::kNone;
  };
  /// `clamp(round(x / divisor) + zero, low, high)`. The divisor is positive, and the others are integers.
  struct Grid {
    float divisor = 1;
    float zero = 0;
    float low = 0;
    float high = 0;
  };
  struct OverflowCheck {
    ScalarOp op;
    int number;
  };

  bool has_integer_sums = false;       ///< They are i32, and otherwise f32.
  std::vector<Stage> stages;           ///< At least one.
  std::optional<Grid> grid;            ///< If the output is u8 or i8.
  std::optional<OverflowCheck> check;  ///< Of what is stored, if that is f16.
  Dim output_row_stride;
};

std::optional<ScaledEpilogue> recognise_scaled_epilogue(const Program& epilogue);

}  // namespace temper::loop

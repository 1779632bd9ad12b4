// A transposed convolution as ordinary ones. Along an axis, the outputs that are a stride apart are a phase: they meet
// the same taps, which read the input at stride 1. No multiplication is spent on the gaps.
#pragma once

#include <vector>

#include "backends/cpu/gemm/conv_geometry.h"

namespace temper::cpu {

struct ConvPhase {
  ConvAxis axis;  ///< An ordinary convolution of the same input. It may have no taps, or no outputs.
  Ints taps;      ///< Which taps of the whole window its own are. They depend on no size of the input and on no pad.
  int64_t first_output = 0;
  int64_t output_step = 1;

  /// How many of its outputs come before that one of the whole.
  int64_t outputs_before(int64_t output) const {
    return output <= first_output ? 0 : ceil_div(output - first_output, output_step);
  }
};

/// An ordinary convolution has a single phase along each axis.
struct ConvPhases {
  std::array<std::vector<ConvPhase>, ConvGeometry::kMostAxes> axes;

  explicit ConvPhases(const ConvGeometry& conv);

  /// Whether there are few enough to list.
  static bool are_few(const ConvProblem& conv);
};

/// The row-major numbers in the whole window of the taps of a phase along each axis.
Ints taps_of_phases(const ConvGeometry& conv, const ConvPhase& depth, const ConvPhase& height, const ConvPhase& width);

}  // namespace temper::cpu

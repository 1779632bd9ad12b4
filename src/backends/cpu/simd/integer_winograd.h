// The transforms of Winograd's F(2 x 2, 3 x 3) on bytes. The weights' transform is doubled along each axis, so all
// numbers are integers, and those that are multiplied fit 16 bits.
#pragma once

#include <cstdint>

#include "backends/cpu/machine.h"

namespace temper::cpu {

struct IntegerWinogradKernels {
  static constexpr int kSide = 4;
  static constexpr int kPositions = kSide * kSide;
  /// Rows of transformed inputs and of products are padded to a multiple of this many elements.
  static constexpr int64_t kRowMultiple = 32;

  /// `pixels` has an address for each position.
  void (*transform_input)(const std::uint8_t* const* pixels, int64_t channels, std::int16_t* to,
                          int64_t position_stride);
  /// Gives the exact sums of all four pixels of a tile.
  void (*transform_output)(const std::int32_t* from, int64_t position_stride, int64_t channels, std::int32_t* to,
                           int64_t pixel_stride, int64_t line_stride);
};
const IntegerWinogradKernels& integer_winograd_kernels(InstructionSet set);

}  // namespace temper::cpu

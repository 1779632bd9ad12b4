// A convolution's weights as panels of f32, with the taps in an order of the kernel's choosing.
#pragma once

#include "backends/cpu/gemm/operands.h"

namespace temper::cpu {

/// Stands for a tap of zeros.
inline constexpr int64_t kNoTap = -1;

/// Each group's panels follow those of the one before, and their K is `taps` times the group's input channels. `taps`
/// has each of the window's, by its row-major number, exactly once.
Packing tap_packing(const Host& host, int64_t groups, const Ints& taps);

}  // namespace temper::cpu

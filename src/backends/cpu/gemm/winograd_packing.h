// The forms in which Winograd's method keeps the weights of a 3x3 convolution.
#pragma once

#include "backends/cpu/gemm/operands.h"

namespace temper::cpu {

inline constexpr int kTaps = 9;

/// An odd number of cache lines, so that the positions of a tile fall into different cache sets.
inline int64_t position_stride(int64_t elements) { return (ceil_div(elements, 16) | 1) * 16; }

/// Panels of f32 whose depth is all nine taps.
Packing tap_packing(const Host& host);

/// Transformed panels for each position of a tile of F(m x m, 3 x 3), and after them those of `tap_packing`.
Packing transformed_packing(const Host& host, int m);

}  // namespace temper::cpu

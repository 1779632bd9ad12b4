// Weights that are stored transformed for Winograd's method.
#pragma once

#include "backends/cpu/gemm/operands.h"
#include "backends/cpu/gemm/winograd_tiles.h"

namespace temper::cpu {

/// An odd number of cache lines, so that the positions of a tile fall into different cache sets.
inline int64_t position_stride(int64_t elements) { return (ceil_div(elements, 16) | 1) * 16; }

/// Transformed panels for each position of a tile of each group, and after them those of `tap_packing`.
Packing transformed_packing(const Host& host, int64_t groups, const WindowPieces& pieces, int m);

}  // namespace temper::cpu

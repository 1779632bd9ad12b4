// Merging GEMMs that share their input.
#pragma once

#include "passes/rewrite.h"

namespace temper {

/// Matmuls, or convolutions of one geometry, that apply constant weights to the same input become one GEMM with one
/// bias, followed by slices: the Q, K and V projections, or a detector's heads. A GEMM that has more of an epilogue
/// than its bias is left alone, since the slice would cut that off, unless its weights are quantised: those are
/// for few rows, where a kernel costs more than a pass over the result. That merges an MLP's gate and up projections.
Graph merge_sibling_gemms(Graph graph, RewriteGate& gate);

}  // namespace temper

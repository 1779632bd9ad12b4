// Keeping tensors in bytes through slices, concatenations, upsampling and max pools.
#pragma once

#include "passes/rewrite.h"

namespace temper {

/// Moves each `Quantize` up through the operators that commute with it, as far as nothing else needs their floats. It
/// then follows the arithmetic that made the tensor, and becomes part of that kernel. No result changes.
Graph quantize_early(Graph graph, RewriteGate& gate);

}  // namespace temper

// The rewrite rules, by subject. Each file's rules are listed at its end.
#pragma once

#include "passes/rewrite.h"

namespace temper {

/// Folds constants, and keeps repeated values small.
Rules constant_rules();
/// Inlines decided branches, and moves constants into subgraphs.
Rules control_rules();
/// Identities of maps and reductions, and the canonical forms that the other rules expect: constants come last.
Rules algebra_rules();
/// Decides comparisons and checks of ranges, and recognises causal masks.
Rules index_rules();
/// Merges and removes reshapes, slices and concatenations.
Rules movement_rules();
/// Merges transposes and moves them past reshapes.
Rules transpose_rules();
/// Turns transposes that move no memory into reshapes. That hides them from the layout pass, so these come after it.
Rules late_transpose_rules();
/// Recognises norms, softmax and GELU that are written out in pieces.
Rules activation_rules();
Rules attention_rules();
/// Folds scales, shifts, pads and transposes into matmuls and convolutions. These change rounding.
Rules gemm_rules();
/// Quantises constants, and keeps tensors in bytes through views and max pools.
Rules quantization_rules();
/// Turns products of dequantised tensors into products of integers.
Rules integer_gemm_rules();
/// Only those that have no groups, and an even number of channels.
Rules tensor_core_gemm_rules();
/// Turns products of dequantised FP8 tensors into products of FP8.
Rules fp8_rules();
/// Merges a `Quantize` into the constants of the integer product before it. That hides it, so these come last.
Rules integer_epilogue_rules();

}  // namespace temper

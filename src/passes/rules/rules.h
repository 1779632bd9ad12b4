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
/// Moves a pointwise layer before a resize that enlarges.
Rules resampled_gemm_rules();
/// The same for a graph that will be quantised. It leaves nearest-neighbour resizes, which can move bytes.
Rules interpolated_gemm_rules();
/// Splits the layer of a gated linear unit in two. A calibration has ranges for a layer's GEMMs, so it does not go with
/// one.
Rules gate_rules();
/// Quantises constants, makes weights signed, and cancels a `Dequantize` with the `Quantize` after it.
Rules quantization_rules();

// These depend on the device, so `lower_quantization` applies them when a plan is made.

/// Turns GEMMs of dequantised tensors into GEMMs of unsigned by signed integers.
Rules integer_gemm_rules();
/// Only those with an even number of channels, but of either sign. The others get constant float weights.
Rules tensor_core_gemm_rules();
/// Turns GEMMs of dequantised FP8 tensors into GEMMs of FP8.
Rules fp8_rules();
/// Leaves one scale and one shift after each of those GEMMs.
Rules scaled_sum_rules();
/// Merges a `Quantize` into the epilogue before it. That hides it, so these come late.
Rules integer_epilogue_rules();
/// Replaces padding with a zero point by a shift that depends on the position.
Rules zero_point_padding_rules();

}  // namespace temper

// What fusion and lowering know of quantised weights.
#pragma once

#include "ir/builder.h"
#include "ir/ops/quantized_weights.h"
#include "loop/elements.h"
#include "loop/problem.h"

namespace temper::loop {

/// Joins each matmul and each gather of rows with the `DequantizeWeights` that it reads: the first becomes a
/// `QuantizedMatMul`, and the second gathers the codes.
std::optional<Values> join_with_quantized_weights(Builder& b, const Node& node, const Values& inputs);

/// Weight [n, k] of a `QuantizedMatMul` in a step's body, as f32.
Register quantized_weight(const Graph& body, const Node& matmul, const Dim& n, const Dim& k, Elements& elements,
                          ProgramWriter& writer);

QuantizedMatMulProblem describe_quantized_matmul(const Step& step, const Node& matmul, Epilogue epilogue);
WeightFormat weight_format(const QuantizedMatMulProblem& matmul);

/// Whether the codes, the scales and any zero points are constants, and not empty.
bool has_constant_weights(const Problem& problem);
/// Whether that input is one of those, and the step reads it in no other way.
bool only_holds_weights(const Problem& problem, int input);

/// The same step for a kernel that is given the weights dequantised, dense and in the activations' type, as one more
/// input. It reads their codes no more.
Problem with_dense_weights(const Problem& problem);

}  // namespace temper::loop

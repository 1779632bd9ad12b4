// Small questions about values and nodes that several rules and passes ask.
#pragma once

#include <optional>

#include "ir/builder.h"

namespace temper {

/// The position of one of the graph's nodes. Without dead nodes, each has a result to find it by.
NodeId id_of(const Graph& graph, const Node& node);
Types result_types(const Graph& graph, const Node& node);
/// The inputs of the producer of `value`.
Values operands_of(Value value);

bool is_map(const Op& op, ScalarOp scalar_op);
bool is_map(Value value, ScalarOp scalar_op);
/// Whether the operator does the work of a layer. Constants, reshapes, transposes and casts come and go around those.
bool does_work(const Op& op);
/// Whether the operator only moves or repeats the elements of its inputs.
bool only_moves(const Op& op);
/// Whether each element of the result depends only on the same element of operands that broadcast.
bool is_elementwise(const Op& op);
/// A matmul, convolution or transposed convolution. Axis 0 of a constant second input makes the result's last axis.
bool is_gemm(const Op& op);
/// Whether `value` is the f32 result of a GEMM of FP8, which is yet to be scaled.
bool is_fp8_gemm(Value value);

/// Whether `value` is a constant of one element that is `number`, to within the rounding of a model's constants.
bool is_about(Value value, double number);
bool is_about(double actual, double number, DType dtype);

/// A value with a number beside it.
struct WithNumber {
  Value base;
  double number = 0;
};
/// `base * number`, for floats, whether it is written as a product or a quotient.
std::optional<WithNumber> as_scaled(Value value);
/// `base + number`, for floats.
std::optional<WithNumber> as_shifted(Value value);

/// The input of a `Broadcast` that repeats only axes which are known to have size 1; otherwise `value`.
Value without_broadcast(Value value);

/// Whether `value` is a constant whose axes, but for the last, have size 1.
bool is_channel_constant(Value value);
bool are_constants(const Values& values);

/// `window` on the input of `padded`, if that only puts `fill` around the spatial axes.
std::optional<Window> window_with_padding(Window window, Value padded, double fill);

}  // namespace temper

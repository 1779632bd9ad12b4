// Strings, as tensors of bytes: the last axis holds each string's UTF-8, padded with zeros. So they need nothing of the
// back ends. The values here are all in that form.
#pragma once

#include "import/onnx/operators.h"

namespace temper::onnx {

/// Of numbers or of strings.
Item constant_item(Builder& b, const StoredTensor& stored);
/// A vector of strings.
Value constant_strings(Builder& b, const Names& strings);
/// Without the axis of the bytes.
Shape own_shape(Value strings);
/// Closes the gaps that zeros leave in each string, and cuts the width to that of the longest.
Value compact(Builder& b, Value bytes);
/// Broadcasts, and drops the axis of the bytes.
Value equal_strings(Builder& b, Value x, Value y);

/// Whether the node has strings for an operator that only selects and arranges elements, or reads their shape.
bool only_moves_strings(const Call& node);
/// Applies such an operator to the strings' numbers, and then looks those up.
Items move_strings(Builder& b, const Call& node, const Operator& op);

// In `string_numbers.cpp`.
/// Floats are written as by "%.8g".
Value format_numbers(Builder& b, Value x);
/// As f64, or as i64 for an integer `dtype`. A string that is no number gives any value.
Value parse_numbers(Builder& b, Value strings, DType dtype);

}  // namespace temper::onnx

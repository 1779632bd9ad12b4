// The folding that a builder does as nodes are added: small constants, and arithmetic on shapes.
#pragma once

#include <optional>

#include "ir/builder.h"

namespace temper {

/// Tensors up to this size carry `Dim`s. Shapes, pads and the like are far smaller.
inline constexpr int64_t kMaxDimsElements = 64;

/// A `Constant` or a `Dims` that equals `op` of `inputs`, if that is small and known.
std::optional<Op> fold(const Op& op, const Values& inputs, const TensorType& result);

/// The result of a map on one element of each operand, as an expression, if it has one. `operand_type` tells logic from
/// operations on bits.
std::optional<Dim> map_dims(const Map& map, DType operand_type, const std::vector<Dim>& x);

}  // namespace temper

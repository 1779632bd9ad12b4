// Making the operands of `DequantizeWeights` from the constants that a model or a quantiser has.
#pragma once

#include <optional>

#include "ir/builder.h"
#include "ir/ops/quantized_weights.h"

namespace temper {

/// A matrix as `WeightFormat` stores it.
struct PackedMatrix {
  WeightFormat format;
  Tensor codes;
  Tensor scales;
  std::optional<Tensor> zero_points;

  /// With scales and zero points in the smallest types that hold them exactly. Nothing if `DequantizeWeights` cannot
  /// take it: for the size of its groups, or because something is not finite.
  std::optional<PackedMatrix> in_smallest_types() const;
  /// The matrix, dequantised.
  Value add_to(Builder& b, DType dtype) const;
};

/// `codes` is [n, k], with an element for each weight. `scales` and `zero_points`, which has the type of the codes or a
/// float type, broadcast to [n, groups]. A `group_size` of k or more means whole rows. The result is in its smallest
/// types, or is nothing as there, or for codes of another type than the integers of 2 to 8 bits, E2M1 and E4M3.
std::optional<PackedMatrix> pack_matrix(const Tensor& codes, const Tensor& scales, const Tensor& zero_points,
                                        int64_t group_size);

/// The first `count` fields of `bits` in each row of a u8 matrix, lowest bits first, as u4 or u8.
Tensor unpack_bit_fields(const Tensor& bytes, int bits, int64_t count);

/// The elements of a constant, or of a few casts, reshapes and `Dequantize`s of constants, as scales often are.
std::optional<Tensor> constant_value(Value value);

}  // namespace temper

// Requirements that several operators' shape rules share. Each throws `kInvalidModel`.
#pragma once

#include <string_view>

#include "ir/op.h"

namespace temper {

inline constexpr int kAnyCount = std::numeric_limits<int>::max();

void require_axis(const TensorType& x, int axis);
/// Ascending and distinct.
void require_axes(const TensorType& x, const Axes& axes);
void require_rank(const TensorType& x, int rank, std::string_view what);
void require_dtype(const TensorType& x, DType dtype, std::string_view what);
void require_float(const TensorType& x, std::string_view what);
void require_scalar(const TensorType& x, DType dtype, std::string_view what);
void require_sizes(Inference& in, const Shape& shape);
void require_same_type(Inference& in, const TensorType& x, const TensorType& expected, std::string_view what);

/// That `x` broadcasts to `shape`, in the sense of `primitives.h`.
void require_broadcasts_to(Inference& in, const TensorType& x, const Shape& shape);
/// The shape that operands broadcast to, in that same sense.
Shape common_shape(Inference& in, const std::vector<Shape>& shapes);

}  // namespace temper

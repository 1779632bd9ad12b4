// Formulas that several frameworks share, free of any one's defaults and layouts.
#pragma once

#include "ir/builder.h"

namespace temper {

Value identity(Value x);
Value relu(Value x);
Value relu6(Value x);
Value leaky_relu(Value x, const Operand& slope);
Value elu(Value x, double alpha);
Value selu(Value x);
Value softplus(Value x);
Value softsign(Value x);
Value square(Value x);
Value log_softmax(Value x, int axis);

/// `x / (bias + alpha * sum of squares)^beta`, over the `size` neighbours along `axis` that have `x` in their middle.
Value local_response_norm(Value x, int axis, int64_t size, double bias, double alpha, double beta);

/// The mean and the biased variance over `axes`, which stay with size 1.
std::pair<Value, Value> moments(Value x, const Axes& axes);

/// The `count` largest or smallest elements along `axis`, best first, and their i64 positions. Of equals the first
/// wins.
struct Ranking {
  Value values;
  Value positions;
};
Ranking largest(Value x, int axis, const Dim& count);
Ranking smallest(Value x, int axis, const Dim& count);

/// One size may be -1, for whatever is left.
Value reshape_inferring(Value x, Shape shape);
/// Makes one axis of those from `first` up to, but not including, `end`.
Value merge_axes(Value x, int first, int end);
/// As `Builder::slice`, for a range that comes from the model.
Value checked_slice(Value x, int axis, const Dim& start, const Dim& size);
Values split(Value x, int axis, const std::vector<Dim>& sizes);
Values split_evenly(Value x, int axis, int64_t parts);
Value tile(Value x, int axis, const Dim& times);
/// A vector of f32.
Value floats(Builder& b, const std::vector<double>& values);

/// Where element `i` of a resized axis lies in the source.
enum class Sampling : std::uint8_t {
  kScaled,     ///< `i * in / out`
  kCorners,    ///< `i * (in - 1) / (out - 1)`
  kHalfPixel,  ///< `(i + 1/2) * in / out - 1/2`
};
/// Rounds the source coordinate down for `kScaled`, and otherwise to the nearest, with halves going up.
Value resize_nearest(Value x, int axis, const Dim& size, Sampling sampling);
Value resize_sampled_linear(Value x, int axis, const Dim& size, Sampling sampling);

}  // namespace temper

// Reading a tensor between its elements.
#pragma once

#include "import/onnx/call.h"

namespace temper::onnx {

/// An element near a sampling coordinate, and its interpolation weight. Both broadcast to the result.
struct Tap {
  Value index;
  Value weight;  ///< Null for 1.
};

using Taps = std::vector<Tap>;

Taps linear_taps(Builder& b, Value place);
Taps cubic_taps(Builder& b, Value place, double a);
/// Keys' cubic convolution kernel.
Value cubic_weight(Builder& b, Value distance, double a);
/// Gives no weight to those outside [0, size).
Taps only_inside(Builder& b, Taps taps, const Dim& size);

/// Combines the weighted elements of `images` [n, spatial..., c] at every choice of one tap on each spatial axis.
/// `image` says which image. The result has `shape`, whose last axis is `c`. Indices are clamped.
Value interpolate(Builder& b, Value images, Value image, const std::vector<Taps>& axes, const Shape& shape,
                  Combine combine = Combine::kSum);

}  // namespace temper::onnx

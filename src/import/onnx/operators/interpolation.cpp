#include "import/onnx/operators/interpolation.h"

namespace temper::onnx {

Taps linear_taps(Builder& b, Value place) {
  const Value low = b.floor(place);
  const Value index = b.cast(low, DType::kI64);
  return {{index, 1 - (place - low)}, {index + 1, place - low}};
}

Value cubic_weight(Builder& b, Value distance, double a) {
  const Value x = b.abs(distance);
  const Value near = (x * (a + 2) - (a + 3)) * x * x + 1;
  const Value far = (x - 1) * (x - 2) * (x - 2) * a;
  return b.select(b.less_equal(x, 1), near, b.select(b.less(x, 2), far, 0));
}

Taps cubic_taps(Builder& b, Value place, double a) {
  const Value low = b.floor(place);
  Taps taps;
  for (const double offset : {-1, 0, 1, 2})
    taps.push_back({b.cast(low, DType::kI64) + offset, cubic_weight(b, place - low - offset, a)});
  return taps;
}

Taps only_inside(Builder& b, Taps taps, const Dim& size) {
  for (Tap& tap : taps) {
    const Value is_inside = b.less_equal(0, tap.index) & b.less(tap.index, b.dim(size));
    tap.weight = tap.weight ? b.select(is_inside, tap.weight, 0) : b.cast(is_inside, DType::kF32);
  }
  return taps;
}

Value interpolate(Builder& b, Value images, Value image, const std::vector<Taps>& axes, const Shape& shape,
                  Combine combine) {
  constexpr int64_t kMostCorners = 1024;
  int64_t corners = 1;
  for (const Taps& taps : axes) corners = checked_mul(corners, count_of(taps));
  if (corners > kMostCorners)
    fail(Code::kUnsupported, "interpolating over {} axes takes too many neighbours", axes.size());
  Axes from(images.rank(), kIndexed);
  from.back() = count_of(shape) - 1;
  Value result;
  for (int64_t corner = 0; corner < corners; ++corner) {
    Values operands = {images, image};
    Value weight;
    int64_t digits = corner;
    for (const Taps& taps : axes) {
      const Tap& tap = taps[digits % count_of(taps)];
      digits /= count_of(taps);
      operands.push_back(tap.index);
      if (tap.weight) weight = weight ? weight * tap.weight : tap.weight;
    }
    Value term = b.add(Gather{shape, from}, operands);
    if (weight) term = term * b.cast(weight, term.dtype());
    result = result ? b.map(scalar_op(combine), result, term) : term;
  }
  return result;
}

}  // namespace temper::onnx

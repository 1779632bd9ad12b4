#include "ir/builder.h"
#include "ir/ops/rules.h"

namespace temper {
namespace {

void require_scale_and_zero_point(Inference& in) {
  in.require_inputs(3, 3);
  require_float(in.input(1), "the scale");
  require_broadcasts_to(in, in.input(1), in.input(0).shape);
  require_broadcasts_to(in, in.input(2), in.input(0).shape);
}

}  // namespace

Types Quantize::infer(Inference& in) const {
  require_scale_and_zero_point(in);
  return {{in.input(2).dtype, in.input(0).shape}};
}

Value Quantize::expand(Builder& b, const Values& inputs) const {
  const DType result = inputs[2].dtype();
  const Value scale = b.at_least_f32(inputs[1]);
  Value steps = b.cast(inputs[0], scale.dtype());
  if (inputs[1].scalar() != 1.0) steps = steps / scale;
  if (!is_float(result)) steps = b.round(steps);
  if (inputs[2].scalar() != 0.0) steps = steps + b.cast(inputs[2], scale.dtype());
  if (saturate || !is_float(result)) steps = b.clamp(steps, lowest_value(result), highest_value(result));
  return b.cast(steps, result);
}

Types Dequantize::infer(Inference& in) const {
  require_scale_and_zero_point(in);
  require_dtype(in.input(2), in.input(0).dtype, "the zero point");
  return {{in.input(1).dtype, in.input(0).shape}};
}

Value Dequantize::expand(Builder& b, const Values& inputs) const {
  const Value scale = b.at_least_f32(inputs[1]);
  Value steps = b.cast(inputs[0], scale.dtype());
  if (inputs[2].scalar() != 0.0) steps = steps - b.cast(inputs[2], scale.dtype());
  return b.cast(steps * scale, inputs[1].dtype());
}

}  // namespace temper

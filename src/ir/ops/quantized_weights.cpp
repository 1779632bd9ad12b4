#include "ir/ops/quantized_weights.h"

#include "ir/builder.h"
#include "ir/ops/rules.h"

namespace temper {
namespace {

Shape with_last_axes(Shape shape, std::initializer_list<Dim> sizes) {
  shape.pop_back();
  shape.insert(shape.end(), sizes);
  return shape;
}

void require_weight_format(const WeightFormat& format) {
  using enum DType;
  constexpr int64_t kLongestRow = int64_t{1} << 40;
  const DType codes = format.code_type;
  if (codes != kU4 && codes != kU8 && codes != kF4E2M1 && codes != kF8E4M3FN)
    fail(Code::kInvalidModel, "quantised weights are u4, u8, f4e2m1 or f8e4m3fn, and not {}", codes);
  if (std::min(format.k, format.group_size) < 1 || std::max(format.k, format.group_size) > kLongestRow ||
      format.group_size % WeightFormat::kGroupMultiple != 0)
    fail(Code::kInvalidModel, "rows of {} weights cannot be stored in groups of {}", format.k, format.group_size);
}

/// The type of the weights that the inputs from `first` on hold.
TensorType stored_weights(Inference& in, int first, const WeightFormat& format, DType to) {
  require_weight_format(format);
  in.require_inputs(first + 2, first + (is_float(format.code_type) ? 2 : 3));
  const TensorType& codes = in.input(first);
  if (codes.rank() == 0 || !is_weight_float(to))
    fail(Code::kInvalidModel, "the codes {} cannot hold weights of type {}", codes, to);
  require_same_type(in, codes, {format.storage_type(), with_last_axes(codes.shape, {format.row_bytes()})}, "the codes");
  const auto require_by_group = [&](const TensorType& x, DType narrow, std::string_view what) {
    require_same_type(in, x, {x.dtype == narrow ? narrow : DType::kF32, with_last_axes(codes.shape, {format.groups()})},
                      what);
  };
  require_by_group(in.input(first + 1), DType::kF16, "the scales");
  if (in.input_count() > first + 2) require_by_group(in.input(first + 2), DType::kU8, "the zero points");
  return {to, with_last_axes(codes.shape, {format.k})};
}

Value split_nibbles(Builder& b, Value bytes) {
  const Value shifts = b.cast(b.arange(2) * 4, DType::kU8);
  return b.map(ScalarOp::kAnd, b.map(ScalarOp::kShiftRight, b.unsqueeze(bytes, {bytes.rank()}), shifts), 15);
}

// The magnitudes 0, 0.5, 1, 1.5, 2, 3, 4 and 6 lie on three lines.
Value e2m1_value(Builder& b, Value nibbles) {
  const Value m = b.cast(b.map(ScalarOp::kAnd, nibbles, 7), DType::kF32);
  const Value magnitude = b.max(b.max(m * 0.5, m - 2), m * 2 - 8);
  return b.select(b.less(nibbles, 8), magnitude, -magnitude);
}

}  // namespace

bool is_weight_float(DType dtype) { return dtype == DType::kF32 || dtype == DType::kF16 || dtype == DType::kBF16; }

Types DequantizeWeights::infer(Inference& in) const { return {stored_weights(in, 0, format, to)}; }

Value DequantizeWeights::expand(Builder& b, const Values& inputs) const {
  const Shape& shape = inputs[0].shape();
  const int last = count_of(shape) - 1;
  const auto by_group = [&](Value parameter) { return b.cast(b.unsqueeze(parameter, {last + 1}), DType::kF32); };
  const Value codes = b.reshape(bit_width(format.code_type) == 4 ? split_nibbles(b, inputs[0]) : inputs[0],
                                with_last_axes(shape, {format.groups(), format.group_size}));
  Value steps = format.code_type == DType::kF4E2M1 ? e2m1_value(b, codes) : b.cast(codes, DType::kF32);
  if (!is_float(format.code_type))
    steps = inputs.size() > 2 ? steps - by_group(inputs[2]) : steps - format.default_zero_point();
  const Value padded =
      b.reshape(steps * by_group(inputs[1]), with_last_axes(shape, {format.groups() * format.group_size}));
  return b.cast(b.slice(padded, last, 0, format.k), to);
}

Types QuantizedMatMul::infer(Inference& in) const {
  const TensorType& x = in.input(0);
  const TensorType weights = stored_weights(in, 1, format, x.dtype);
  require_rank(weights, 2, "the weights");
  if (x.rank() < 2) fail(Code::kInvalidModel, "{} is no matrix", x);
  in.require_equal(x.shape.back(), format.k, "the first matrix has {} columns, but the second has {} rows");
  return {{x.dtype, with_last_axes(x.shape, {weights.dim(0)})}};
}

Value QuantizedMatMul::expand(Builder& b, const Values& inputs) const {
  const Value weights = b.add(DequantizeWeights{format}, {inputs.begin() + 1, inputs.end()});
  return b.cast(b.add(MatMul{}, {b.at_least_f32(inputs[0]), weights}), inputs[0].dtype());
}

}  // namespace temper

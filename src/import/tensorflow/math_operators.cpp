// Element-wise operators, reductions and products.
#include <algorithm>
#include <cmath>

#include "import/onnx/operators/einsum.h"
#include "import/tensorflow/operators.h"
#include "ir/checks.h"

namespace temper::tensorflow {
namespace {

LayerFunction binary_layer(Value (*function)(Builder&, Value, Value)) {
  return [function](const Layer& layer) { return Values{function(layer.b, layer.input(0), layer.input(1))}; };
}

/// Whether rounding `x / y` towards zero, which left `rest`, rounded it up.
Value was_rounded_up(Builder& b, Value rest, Value y) {
  return ~b.equal(rest, 0) & b.map(ScalarOp::kXor, b.less(rest, 0), b.less(y, 0));
}

Value floor_remainder(Builder& b, Value x, Value y) {
  const Value rest = b.map(ScalarOp::kRem, x, checked_divisor(b, y));
  return b.select(was_rounded_up(b, rest, y), rest + y, rest);
}

Value floor_quotient(Builder& b, Value x, Value y) {
  if (is_float(x.dtype())) return b.floor(x / y);
  y = checked_divisor(b, y);
  return x / y - b.cast(was_rounded_up(b, b.map(ScalarOp::kRem, x, y), y), x.dtype());
}

Value truncated_quotient(Builder& b, Value x, Value y) {
  const Value quotient = x / checked_divisor(b, y);
  return is_float(x.dtype()) ? b.select(b.less(quotient, 0), b.ceil(quotient), b.floor(quotient)) : quotient;
}

int mantissa_bits(DType dtype) {
  return dtype == DType::kF64 ? 52 : dtype == DType::kF32 ? 23 : float_format(dtype).mantissa_bits;
}

/// With `Truncate`, a float loses the bits that a narrower one lacks, instead of being rounded.
Value convert_type(const Layer& layer, Value x) {
  Builder& b = layer.b;
  const DType dtype = dtype_field(layer.fields, "DstT");
  if (!layer.fields.flag("Truncate", false) || !is_float(dtype) || !is_float(x.dtype()) || is_narrow_float(x.dtype()))
    return b.cast(x, dtype);
  const int lost = std::max(mantissa_bits(x.dtype()) - mantissa_bits(dtype), 0);
  const Value bits = b.bitcast(x, x.dtype() == DType::kF64 ? DType::kU64 : DType::kU32);
  const Value kept = b.map(ScalarOp::kShiftLeft, b.map(ScalarOp::kShiftRight, bits, lost), lost);
  return b.cast(b.select(b.is_nan(x), x, b.bitcast(kept, x.dtype())), dtype);
}

Values add_all(const Layer& layer) {
  Value sum = layer.input(0);
  for (int i = 1; i < layer.input_count(); ++i) sum = sum + layer.input(i);
  return {sum};
}

Values bias_add(const Layer& layer) {
  const Value x = layer.input(0);
  const int axis = resolve_axis(is_channels_first(layer) ? 1 : -1, x.rank());
  return {x + layer.b.along_axis(layer.input(1, 1), axis, x.rank())};
}

/// In the first version, a condition that is a vector picks whole rows.
Values select_rows(const Layer& layer) {
  const Value x = layer.input(1);
  const Value condition = layer.input(0);
  const bool is_by_row = condition.rank() == 1 && x.rank() > 1;
  return {layer.b.select(is_by_row ? layer.b.along_axis(condition, 0, x.rank()) : condition, x, layer.input(2))};
}

/// Without a `combine`, it is the mean.
LayerFunction reduction(std::optional<Combine> combine) {
  return [combine](const Layer& layer) {
    const Value x = layer.input(0);
    Axes axes = resolve_axes(layer.constant_ints(1), x.rank());
    std::sort(axes.begin(), axes.end());
    axes.erase(std::unique(axes.begin(), axes.end()), axes.end());
    const KeepDims keep = layer.fields.flag("keep_dims", false) ? KeepDims::kYes : KeepDims::kNo;
    return Values{combine ? layer.b.reduce(*combine, x, axes, keep) : layer.b.mean(x, axes, keep)};
  };
}

LayerFunction running(Combine combine) {
  return [combine](const Layer& layer) {
    Builder& b = layer.b;
    Value x = layer.input(0);
    const int axis = resolve_axis(layer.constant_int(1), x.rank());
    const bool is_reversed = layer.fields.flag("reverse", false);
    const auto in_order = [&](Value y) { return is_reversed ? b.slice(y, axis, y.dim(axis) - 1, y.dim(axis), -1) : y; };
    Shape before(x.rank());
    Shape after(x.rank());
    before[axis] = static_cast<int64_t>(layer.fields.flag("exclusive", false));
    after[axis] = -before[axis];
    x = b.pad(in_order(x), before, after, b.constant(identity_of(combine, x.dtype())));
    return Values{in_order(b.add(Scan{combine, axis}, {x}))};
  };
}

LayerFunction position_of(Ranking (*best)(Value, int, const Dim&)) {
  return [best](const Layer& layer) {
    const int axis = resolve_axis(layer.constant_int(1), layer.input(0).rank());
    const Value position = layer.b.squeeze(best(layer.input(0), axis, 1).positions, {axis});
    return Values{layer.b.cast(position, dtype_field(layer.fields, "output_type", DType::kI64))};
  };
}

Values top_k(const Layer& layer) {
  const Dim count = layer.input_count() > 1 ? layer.sizes(1, 1)[0] : layer.fields.integer("k");
  const Ranking best = largest(layer.input(0), resolve_axis(-1, layer.input(0).rank()), count);
  return {best.values, layer.b.cast(best.positions, dtype_field(layer.fields, "index_type", DType::kI32))};
}

LayerFunction product(const char* first_flag, const char* second_flag) {
  return [=](const Layer& layer) {
    const auto operand = [&](int index, const char* flag) {
      const Value x = layer.b.cast(layer.input(index), dtype_field(layer.fields, "Tout", layer.input(index).dtype()));
      return layer.fields.flag(flag, false) ? layer.b.move_axis(x, resolve_axis(-2, x.rank()), x.rank() - 1) : x;
    };
    return Values{layer.b.matmul(operand(0, first_flag), operand(1, second_flag))};
  };
}

Value dequantized(const Layer& layer) {
  Builder& b = layer.b;
  const DType dtype = layer.input(0).dtype();
  const Value x = b.cast(layer.input(0), DType::kF32);
  const auto bound = [&](int index) {
    const int64_t axis = layer.fields.integer("axis", -1);
    return axis < 0 ? b.reshape(layer.input(index), {})
                    : b.along_axis(layer.input(index, 1), resolve_axis(axis, x.rank()), x.rank());
  };
  const Value low = bound(1);
  const Value high = bound(2);
  const double lowest = lowest_value(dtype);
  const Value step = (high - low) / (highest_value(dtype) - lowest);
  const int mode = layer.fields.choice("mode", {"MIN_COMBINED", "MIN_FIRST", "SCALED"}, 0);
  if (mode == 0) return low + (x - lowest) * step;
  if (mode == 1) return b.select(b.equal(step, 0), low, (b.round(low / step) + (x - lowest)) * step);
  const Value upper_step = high / highest_value(dtype);
  const double least = lowest + static_cast<double>(layer.fields.flag("narrow_range", false));
  return x * (lowest == 0 ? upper_step : b.max(low / least, upper_step));
}

Values dequantize(const Layer& layer) {
  return {layer.b.cast(dequantized(layer), dtype_field(layer.fields, "dtype", DType::kF32))};
}

/// Rounds to evenly spaced levels between the bounds, which are nudged so that zero is a level.
Values fake_quantize(const Layer& layer) {
  Builder& b = layer.b;
  const auto bound = [&](int index, const char* field, double fallback) {
    return layer.input_count() > 1 ? layer.input(index) : b.scalar(layer.fields.real(field, fallback), DType::kF32);
  };
  const Value low = bound(1, "min", -6);
  const double steps = std::exp2(layer.fields.real("num_bits", 8)) - (layer.fields.flag("narrow_range", false) ? 2 : 1);
  const Value step = (bound(2, "max", 6) - low) / steps;
  const Value start = -b.clamp(b.floor(0.5 - low / step), 0, steps) * step;
  const Value rounded = b.clamp(b.floor((layer.input(0) - start) / step + 0.5), 0, steps) * step + start;
  return {b.select(b.equal(step, 0), 0, rounded)};  // Bounds that were never trained are both 0.
}

}  // namespace

LayerTable math_operators() {
  using enum ScalarOp;
  using L = const Layer&;
  LayerTable table = {
      {"AddN", add_all},
      {"All", reduction(Combine::kMin)},
      {"Any", reduction(Combine::kMax)},
      {"ArgMax", position_of(largest)},
      {"ArgMin", position_of(smallest)},
      {"BatchMatMul", product("adj_x", "adj_y")},
      {"BatchMatMulV2", product("adj_x", "adj_y")},
      {"BatchMatMulV3", product("adj_x", "adj_y")},
      {"BiasAdd", bias_add},
      {"BiasAddV1", bias_add},
      {"Cast", formula(convert_type)},
      {"ClipByValue", formula([](L l, Value x) { return l.b.max(l.b.min(x, l.input(2)), l.input(1)); })},
      {"Cumprod", running(Combine::kProduct)},
      {"Cumsum", running(Combine::kSum)},
      {"Dequantize", dequantize},
      {"DivNoNan", binary_layer([](Builder& b, Value x, Value y) { return b.select(b.equal(y, 0), 0, x / y); })},
      {"Einsum",
       formula([](L l, Value) { return onnx::einstein_sum(l.b, l.fields.word("equation"), l.all_inputs()); })},
      {"Elu", unary_layer([](Value x) { return elu(x, 1); })},
      {"Erfc", formula([](L l, Value x) { return 1 - l.b.map(kErf, {x}); })},
      {"FakeQuantWithMinMaxArgs", fake_quantize},
      {"FakeQuantWithMinMaxVars", fake_quantize},
      {"FakeQuantWithMinMaxVarsPerChannel", fake_quantize},
      {"FloorDiv", binary_layer(floor_quotient)},
      {"FloorMod", binary_layer(floor_remainder)},
      {"Greater", binary_layer([](Builder& b, Value x, Value y) { return b.less(y, x); })},
      {"GreaterEqual", binary_layer([](Builder& b, Value x, Value y) { return b.less_equal(y, x); })},
      {"Inv", unary_layer([](Value x) { return 1 / x; })},
      {"IsFinite", formula([](L l, Value x) { return l.b.less(l.b.abs(x), HUGE_VAL); })},
      {"IsInf", formula([](L l, Value x) { return l.b.equal(l.b.abs(x), HUGE_VAL); })},
      {"IsNan", formula([](L l, Value x) { return l.b.is_nan(x); })},
      {"L2Loss", formula([](L l, Value x) { return l.b.sum(square(x), axis_range(0, x.rank()), KeepDims::kNo) / 2; })},
      {"LeakyRelu", formula([](L l, Value x) { return leaky_relu(x, l.fields.real("alpha", 0.2)); })},
      {"LogSoftmax", unary_layer([](Value x) { return log_softmax(x, resolve_axis(-1, x.rank())); })},
      {"MatMul", product("transpose_a", "transpose_b")},
      {"Max", reduction(Combine::kMax)},
      {"Mean", reduction(std::nullopt)},
      {"Min", reduction(Combine::kMin)},
      {"NotEqual", binary_layer([](Builder& b, Value x, Value y) { return ~b.equal(x, y); })},
      {"Prod", reduction(Combine::kProduct)},
      {"Reciprocal", unary_layer([](Value x) { return 1 / x; })},
      {"Relu", unary_layer(relu)},
      {"Relu6", unary_layer(relu6)},
      {"Select", select_rows},
      {"Selu", unary_layer(selu)},
      {"Softmax", formula([](L l, Value x) { return l.b.add(Softmax{resolve_axis(-1, x.rank())}, {x}); })},
      {"Softplus", unary_layer(softplus)},
      {"Softsign", unary_layer(softsign)},
      {"Square", unary_layer(square)},
      {"SquaredDifference", binary_layer([](Builder&, Value x, Value y) { return square(x - y); })},
      {"Sum", reduction(Combine::kSum)},
      {"TopK", top_k},
      {"TopKV2", top_k},
      {"TruncateDiv", binary_layer(truncated_quotient)},
  };
  constexpr std::pair<const char*, ScalarOp> kScalarOps[] = {{"Abs", kAbs},
                                                             {"Acos", kAcos},
                                                             {"Acosh", kAcosh},
                                                             {"Add", kAdd},
                                                             {"AddV2", kAdd},
                                                             {"Asin", kAsin},
                                                             {"Asinh", kAsinh},
                                                             {"Atan", kAtan},
                                                             {"Atanh", kAtanh},
                                                             {"BitwiseAnd", kAnd},
                                                             {"BitwiseOr", kOr},
                                                             {"BitwiseXor", kXor},
                                                             {"Ceil", kCeil},
                                                             {"Cos", kCos},
                                                             {"Cosh", kCosh},
                                                             {"Div", kDiv},
                                                             {"Equal", kEqual},
                                                             {"Erf", kErf},
                                                             {"Exp", kExp},
                                                             {"Expm1", kExpm1},
                                                             {"Floor", kFloor},
                                                             {"Less", kLess},
                                                             {"LessEqual", kLessEqual},
                                                             {"Log", kLog},
                                                             {"Log1p", kLog1p},
                                                             {"LogicalAnd", kAnd},
                                                             {"LogicalNot", kNot},
                                                             {"LogicalOr", kOr},
                                                             {"Maximum", kMax},
                                                             {"Minimum", kMin},
                                                             {"Mod", kRem},
                                                             {"Mul", kMul},
                                                             {"Neg", kNeg},
                                                             {"Pow", kPow},
                                                             {"RealDiv", kDiv},
                                                             {"Rint", kRound},
                                                             {"Round", kRound},
                                                             {"Rsqrt", kRsqrt},
                                                             {"SelectV2", kSelect},
                                                             {"Sigmoid", kSigmoid},
                                                             {"Sign", kSign},
                                                             {"Sin", kSin},
                                                             {"Sinh", kSinh},
                                                             {"Sqrt", kSqrt},
                                                             {"Sub", kSub},
                                                             {"Tan", kTan},
                                                             {"Tanh", kTanh},
                                                             {"TruncateMod", kRem}};
  for (const auto& [name, op] : kScalarOps) table.emplace(name, scalar_layer(op));
  return table;
}

}  // namespace temper::tensorflow

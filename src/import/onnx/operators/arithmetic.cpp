// Element-wise arithmetic, comparisons and logic.
#include <limits>

#include "import/onnx/operators.h"
#include "import/onnx/operators/strings.h"
#include "ir/checks.h"

namespace temper::onnx {
namespace {

using enum ScalarOp;

template <ScalarOp kOp>
Value unary(Builder& b, const Call& node) {
  return b.map(kOp, {node.input(0)});
}

/// Before opset 7, `axis` says where the second operand lines up with the first.
Value second_operand(Builder& b, const Call& node) {
  const Value y = node.input(1);
  if (!node.has("axis") || (node.opset() >= 7 && !node.flag("broadcast"))) return y;
  const int rank = node.input(0).rank();
  const int trailing = std::max(rank - node.axis(std::max(rank, 1), {}) - y.rank(), 0);
  return b.reshape(y, joined(y.shape(), Shape(trailing, 1)));
}

template <ScalarOp kOp>
Value binary(Builder& b, const Call& node) {
  return b.map(kOp, node.input(0), second_operand(b, node));
}

template <ScalarOp kOp>
Value swapped(Builder& b, const Call& node) {
  return b.map(kOp, second_operand(b, node), node.input(0));
}

template <ScalarOp kOp>
Value variadic(Builder& b, const Call& node) {
  Value result = node.input(0);
  for (int i = 1; i < node.input_count(); ++i) result = b.map(kOp, result, node.input(i));
  return result;
}

Value equal(Builder& b, const Call& node) {
  return node.item(0).has_strings ? equal_strings(b, node.strings(0), node.strings(1)) : binary<kEqual>(b, node);
}

Value mean(Builder& b, const Call& node) { return variadic<kAdd>(b, node) / node.input_count(); }

Value reciprocal(Builder& /*b*/, const Call& node) { return 1 / node.input(0); }

Value power(Builder& b, const Call& node) {
  const Value x = node.input(0);
  const Value y = second_operand(b, node);
  if (is_float(x.dtype()) || !is_float(y.dtype())) return b.pow(x, b.cast(y, x.dtype()));
  return b.cast(b.pow(b.cast(x, DType::kF64), b.cast(y, DType::kF64)), x.dtype());
}

Value divide(Builder& b, const Call& node) {
  return b.map(kDiv, node.input(0), checked_divisor(b, second_operand(b, node)));
}

Value modulo(Builder& b, const Call& node) {
  const Value x = node.input(0);
  const Value y = checked_divisor(b, node.input(1));
  const Value rest = b.map(kRem, x, y);
  if (node.flag("fmod") || lowest_value(x.dtype()) == 0) return rest;
  // Without `fmod` the result has the sign of the divisor.
  const Value has_wrong_sign = (b.less(rest, 0) & b.less(0, y)) | (b.less(0, rest) & b.less(y, 0));
  const Value result = b.select(has_wrong_sign, rest + y, rest);
  if (!is_float(x.dtype())) return result;
  return b.select(b.less(y, 0), -b.abs(result), b.abs(result));  // A zero takes the divisor's sign too.
}

Value bit_shift(Builder& b, const Call& node) {
  return node.choice("direction", {"LEFT", "RIGHT"}) == "LEFT" ? binary<kShiftLeft>(b, node)
                                                               : binary<kShiftRight>(b, node);
}

Value is_nan(Builder& b, const Call& node) { return b.is_nan(node.input(0)); }

Value is_infinite(Builder& b, const Call& node) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const Value x = b.at_least_f32(node.input(0));
  return (b.equal(x, kInfinity) & b.scalar(node.flag("detect_positive", true) ? 1 : 0, DType::kBool)) |
         (b.equal(x, -kInfinity) & b.scalar(node.flag("detect_negative", true) ? 1 : 0, DType::kBool));
}

Value where(Builder& b, const Call& node) {
  return b.select(b.cast(node.input(0), DType::kBool), node.input(1), node.input(2));
}

Value clip(Builder& b, const Call& node) {
  Value x = node.input(0);
  if (const Value low = node.optional_operand(1, "min")) x = b.max(x, b.cast(as_scalar(low), x.dtype()));
  if (const Value high = node.optional_operand(2, "max")) x = b.min(x, b.cast(as_scalar(high), x.dtype()));
  return x;
}

}  // namespace

Operators arithmetic_operators() {
  return {
      {"Abs", unary<kAbs>},
      {"Acos", unary<kAcos>},
      {"Acosh", unary<kAcosh>},
      {"Add", binary<kAdd>},
      {"And", binary<kAnd>},
      {"Asin", unary<kAsin>},
      {"Asinh", unary<kAsinh>},
      {"Atan", unary<kAtan>},
      {"Atanh", unary<kAtanh>},
      {"BitShift", bit_shift},
      {"BitwiseAnd", binary<kAnd>},
      {"BitwiseNot", unary<kNot>},
      {"BitwiseOr", binary<kOr>},
      {"BitwiseXor", binary<kXor>},
      {"Ceil", unary<kCeil>},
      {"Clip", clip},
      {"Cos", unary<kCos>},
      {"Cosh", unary<kCosh>},
      {"Div", divide},
      {"Equal", equal},
      {"Erf", unary<kErf>},
      {"Exp", unary<kExp>},
      {"Expm1", unary<kExpm1>},
      {"Floor", unary<kFloor>},
      {"Greater", swapped<kLess>},
      {"GreaterOrEqual", swapped<kLessEqual>},
      {"IsInf", is_infinite},
      {"IsNaN", is_nan},
      {"Less", binary<kLess>},
      {"LessOrEqual", binary<kLessEqual>},
      {"Log", unary<kLog>},
      {"Log1p", unary<kLog1p>},
      {"Max", variadic<kMax>},
      {"Mean", mean},
      {"Min", variadic<kMin>},
      {"Mod", modulo},
      {"Mul", binary<kMul>},
      {"Neg", unary<kNeg>},
      {"Not", unary<kNot>},
      {"Or", binary<kOr>},
      {"Pow", power},
      {"Reciprocal", reciprocal},
      {"Round", unary<kRound>},
      {"Sign", unary<kSign>},
      {"Sin", unary<kSin>},
      {"Sinh", unary<kSinh>},
      {"Sqrt", unary<kSqrt>},
      {"Sub", binary<kSub>},
      {"Sum", variadic<kAdd>},
      {"Tan", unary<kTan>},
      {"Where", where},
      {"Xor", binary<kXor>},
  };
}

}  // namespace temper::onnx

#include "import/onnx/operators.h"
#include "import/onnx/operators/strings.h"

namespace temper::onnx {
namespace {

/// The type is only an f32's exponent, so rounding adds to the mantissa and drops it. 255 is NaN.
Value to_power_of_two(Builder& b, const Call& node, Value x) {
  const std::string_view mode = node.choice("round_mode", {"up", "down", "nearest"});
  const Value wide = b.cast(x, DType::kF32);
  const double carry = mode == "up" ? 0x7fffff : mode == "nearest" ? 0x400000 : 0;
  Value exponent = b.map(ScalarOp::kShiftRight, b.bitcast(b.abs(wide), DType::kU32) + carry, 23);
  if (node.flag("saturate", true)) exponent = b.min(exponent, 254);
  return b.bitcast(b.cast(b.select(b.is_nan(wide), 255, exponent), DType::kU8), DType::kF8E8M0);
}

Value cast_to(Builder& b, const Call& node, DType dtype) {
  Value x = node.item(0).has_strings ? parse_numbers(b, node.strings(0), dtype) : node.input(0);
  if (x.dtype() == dtype) return x;
  if (is_integer(dtype)) return to_integer(b, x, dtype);
  if (dtype == DType::kF8E8M0) return to_power_of_two(b, node, x);
  if (is_float(dtype) && bit_width(dtype) == 8 && node.flag("saturate", true)) {
    x = b.clamp(x.dtype() == DType::kF64 ? x : b.cast(x, DType::kF32), lowest_value(dtype), highest_value(dtype));
  }
  return b.cast(x, dtype);
}

Item to_strings(Builder& b, const Call& node) {
  return node.item(0).has_strings ? node.item(0) : Item::of_strings(format_numbers(b, node.input(0)));
}

Items cast(Builder& b, const Call& node) {
  return {node.integer("to") == kStringCode ? to_strings(b, node) : cast_to(b, node, dtype_of(node.integer("to")))};
}

Items cast_like(Builder& b, const Call& node) {
  return {node.item(1).has_strings ? to_strings(b, node) : cast_to(b, node, node.input(1).dtype())};
}

Value bit_cast(Builder& b, const Call& node) { return b.bitcast(node.input(0), dtype_of(node.integer("to"))); }

Items identity(Builder& /*b*/, const Call& node) { return {node.item(0)}; }

}  // namespace

Operators cast_operators() {
  constexpr std::string_view kCopy = "ONNX Runtime's copies between devices, which are read as Identity.";
  return {{"BitCast", bit_cast},
          {"Cast", cast},
          {"CastLike", cast_like},
          {"Identity", identity},
          {"MemcpyFromHost", identity, kCopy},
          {"MemcpyToHost", identity, kCopy}};
}

}  // namespace temper::onnx

#include "backends/cuda/codegen/scalar_code.h"

#include <bit>
#include <cmath>

#include "backends/cuda/codegen/index_printer.h"
#include "support/tensors.h"

namespace temper::cuda {
namespace {

using enum ScalarOp;

// A form is an expression with `$` for each operand in turn, and `@` for the type of the result.
std::string fill(std::string_view form, DType to, const std::vector<std::string>& operands) {
  std::string result;
  std::size_t next = 0;
  for (const char c : form) {
    if (c == '$') {
      result += operands.at(next++);
    } else if (c == '@') {
      result += wide_type(to);
    } else {
      result += c;
    }
  }
  return result;
}

std::string_view common_form(ScalarOp op) {
  // clang-format off
  switch (op) {
    case kSign: return "sign($)";
    case kMax: return "maximum($, $)";
    case kMin: return "minimum($, $)";
    case kEqual: return "$ == $";
    case kLess: return "$ < $";
    case kLessEqual: return "$ <= $";
    case kSelect: return "$ ? $ : $";
    case kBitcast: return "bit_cast<@>($)";
    default: return "";
  }
  // clang-format on
}

std::string_view integer_form(ScalarOp op, DType dtype) {
  // clang-format off
  switch (op) {
    case kNeg: return "wrapping_neg($)";
    case kAbs: return "wrapping_abs($)";
    case kAdd: return "wrapping_add($, $)";
    case kSub: return "wrapping_sub($, $)";
    case kMul: return "wrapping_mul($, $)";
    case kDiv: return "integer_div($, $)";
    case kRem: return "integer_rem($, $)";
    case kPow: return "integer_pow($, $)";
    case kNot: return dtype == DType::kBool ? "!$" : "@(~$)";
    case kAnd: return "@($ & $)";
    case kOr: return "@($ | $)";
    case kXor: return "@($ ^ $)";
    case kShiftLeft: return "shift_left($, $)";
    case kShiftRight: return "shift_right($, $)";
    default: fail(Code::kInternal, "{} is not an operation on {}", info(op).name, dtype);
  }
  // clang-format on
}

std::string float_form(ScalarOp op, DType dtype, Accuracy accuracy) {
  const bool is_single = dtype == DType::kF32;
  const std::string suffix = is_single ? "f" : "";
  const std::string quick = is_single && accuracy == Accuracy::kQuick ? "quick_" : "";
  const std::string unfused_product = is_single ? "__fmul_rn($, $)" : "__dmul_rn($, $)";
  // clang-format off
  switch (op) {
    case kNeg: return "-$";
    case kAdd: return "$ + $";
    case kSub: return "$ - $";
    case kMul: return accuracy == Accuracy::kUnfused ? unfused_product : "$ * $";
    case kDiv: return quick.empty() ? "$ / $" : "quick_div($, $)";
    case kRem: return "fmod" + suffix + "($, $)";
    case kPow: return "pow" + suffix + "($, $)";
    case kAbs: return "fabs" + suffix + "($)";
    case kRound: return "rint" + suffix + "($)";
    case kExp: return quick.empty() ? "exp" + suffix + "($)" : "quick_exp($)";
    case kSigmoid: return accuracy == Accuracy::kByte ? "sigmoid_by_tanh($)" : quick + "sigmoid($)";
    case kGelu: return quick + "gelu($)";
    case kGeluTanh: return quick + "gelu_tanh($)";
    default: return std::string(info(op).name) + suffix + "($)";  // The rest have the names that C gives them.
  }
  // clang-format on
}

std::string_view cast_form(DType from, DType to) {
  if (to == DType::kBool) return "$ != 0";
  if (from == DType::kU8 && to == DType::kF32) return "byte_to_float($)";
  if (!is_float(from) || is_float(to)) return "@($)";
  return to == DType::kU64 ? "truncate_to_u64($)" : "@(truncate_to_i64($))";
}

}  // namespace

std::string_view element_type(DType dtype) { return dtype == DType::kBool ? "boolean" : dtype_name(dtype); }

DType wide_dtype(DType dtype) {
  if (is_narrow_float(dtype)) return DType::kF32;
  if (is_integer(dtype) && bit_width(dtype) < 8) return is_signed_integer(dtype) ? DType::kI8 : DType::kU8;
  return dtype;
}

std::string_view wide_type(DType dtype) { return dtype_name(wide_dtype(dtype)); }

std::string float_literal(DType dtype, double value) {
  const bool is_double = dtype == DType::kF64;
  const auto single = static_cast<float>(value);
  if (!std::isfinite(is_double ? value : single)) {
    return text("{}(bit_cast<f32>({:#x}u))", wide_type(dtype), std::bit_cast<std::uint32_t>(single));
  }
  std::string digits = is_double ? text("{}", value) : text("{}", single);
  if (digits.find_first_of(".e") == std::string::npos) digits += ".0";
  return is_double ? digits : digits + "f";
}

std::string typed_integer_literal(DType dtype, int64_t value) {
  if (dtype == DType::kBool) return value != 0 ? "true" : "false";
  return text("{}({})", wide_type(dtype), integer_literal(value));
}

std::string identity_literal(Combine combine, DType dtype) {
  const Tensor identity = identity_of(combine, dtype);
  return is_float(dtype) ? float_literal(dtype, to_doubles(identity).at(0))
                         : typed_integer_literal(dtype, to_ints(identity).at(0));
}

std::string map_expression(ScalarOp op, DType from, DType to, const std::vector<std::string>& operands,
                           Accuracy accuracy) {
  if (op == kCast) return fill(cast_form(from, to), to, operands);
  if (const std::string_view form = common_form(op); !form.empty()) return fill(form, to, operands);
  return is_float(from) ? fill(float_form(op, from, accuracy), to, operands)
                        : fill(integer_form(op, from), to, operands);
}

std::string combine_expression(Combine combine, DType dtype, const std::string& a, const std::string& b) {
  const DType wide = wide_dtype(dtype);
  return combine == Combine::kReplace ? b : map_expression(scalar_op(combine), wide, wide, {a, b});
}

}  // namespace temper::cuda

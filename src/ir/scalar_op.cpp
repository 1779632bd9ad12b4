#include "ir/scalar_op.h"

#include <array>

namespace temper {
namespace {

using enum ScalarOp;
using enum OperandClass;
constexpr bool kCommutative = true;

constexpr auto kTable = std::to_array<ScalarOpInfo>({
    {kNeg, "neg", 1, kNumber},
    {kAbs, "abs", 1, kNumber},
    {kSign, "sign", 1, kNumber},
    {kFloor, "floor", 1, kFloat},
    {kCeil, "ceil", 1, kFloat},
    {kRound, "round", 1, kFloat},
    {kSqrt, "sqrt", 1, kFloat},
    {kRsqrt, "rsqrt", 1, kFloat},
    {kExp, "exp", 1, kFloat},
    {kExpm1, "expm1", 1, kFloat},
    {kLog, "log", 1, kFloat},
    {kLog1p, "log1p", 1, kFloat},
    {kSin, "sin", 1, kFloat},
    {kCos, "cos", 1, kFloat},
    {kTan, "tan", 1, kFloat},
    {kAsin, "asin", 1, kFloat},
    {kAcos, "acos", 1, kFloat},
    {kAtan, "atan", 1, kFloat},
    {kSinh, "sinh", 1, kFloat},
    {kCosh, "cosh", 1, kFloat},
    {kTanh, "tanh", 1, kFloat},
    {kAsinh, "asinh", 1, kFloat},
    {kAcosh, "acosh", 1, kFloat},
    {kAtanh, "atanh", 1, kFloat},
    {kErf, "erf", 1, kFloat},
    {kSigmoid, "sigmoid", 1, kFloat},
    {kGelu, "gelu", 1, kFloat},
    {kGeluTanh, "gelu_tanh", 1, kFloat},
    {kAdd, "add", 2, kNumber, kCommutative},
    {kSub, "sub", 2, kNumber},
    {kMul, "mul", 2, kNumber, kCommutative},
    {kDiv, "div", 2, kNumber},
    {kRem, "rem", 2, kNumber},
    {kPow, "pow", 2, kNumber},
    {kMax, "max", 2, kAny, kCommutative},
    {kMin, "min", 2, kAny, kCommutative},
    {kNot, "not", 1, kBits},
    {kAnd, "and", 2, kBits, kCommutative},
    {kOr, "or", 2, kBits, kCommutative},
    {kXor, "xor", 2, kBits, kCommutative},
    {kShiftLeft, "shift_left", 2, kInteger},
    {kShiftRight, "shift_right", 2, kInteger},
    {kEqual, "equal", 2, kAny, kCommutative},
    {kLess, "less", 2, kAny},
    {kLessEqual, "less_equal", 2, kAny},
    {kSelect, "select", 3, kAny},
    {kCast, "cast", 1, kAny},
    {kBitcast, "bitcast", 1, kAny},
    {kCheckIndex, "check_index", 3, kInteger},
    {kCheckDivisor, "check_divisor", 1, kInteger},
    {kCheckOverflow, "check_overflow", 1, kFloat},
    {kCheckPositiveOverflow, "check_positive_overflow", 1, kFloat},
    {kCheckNegativeOverflow, "check_negative_overflow", 1, kFloat},
});

constexpr auto kNames = [] {
  std::array<std::string_view, kTable.size()> names;
  for (const ScalarOpInfo& row : kTable) names.at(static_cast<size_t>(row.op)) = row.name;
  return names;
}();
static_assert(kTable.back().op == static_cast<ScalarOp>(kTable.size() - 1), "the table follows the enum");

}  // namespace

std::span<const ScalarOpInfo> all_scalar_ops() { return kTable; }
const ScalarOpInfo& info(ScalarOp op) { return kTable.at(static_cast<size_t>(op)); }
bool is_comparison(ScalarOp op) { return op == kEqual || op == kLess || op == kLessEqual; }
bool is_check(ScalarOp op) { return op >= kCheckIndex; }
bool is_overflow_check(ScalarOp op) { return op >= kCheckOverflow; }
std::span<const std::string_view> enum_names(ScalarOp /*tag*/) { return kNames; }

}  // namespace temper

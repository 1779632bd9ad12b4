// The table of scalar operations that `Map` applies. No operation traps, whatever its operands.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

namespace temper {

/// Operands have one type, which is also the result's unless the comment says otherwise. Integers wrap around.
/// Floats narrower than f32 are computed in f32, and a back end may keep them that wide between fused operations.
enum class ScalarOp : std::uint8_t {
  // One numeric operand.
  kNeg,
  kAbs,
  kSign,  ///< Keeps NaN.
  // One float operand.
  kFloor,
  kCeil,
  kRound,  ///< Ties to even.
  kSqrt,
  kRsqrt,
  kExp,
  kExpm1,
  kLog,
  kLog1p,
  kSin,
  kCos,
  kTan,
  kAsin,
  kAcos,
  kAtan,
  kSinh,
  kCosh,
  kTanh,
  kAsinh,
  kAcosh,
  kAtanh,
  kErf,
  kSigmoid,
  kGelu,      ///< x/2 (1 + erf(x / sqrt 2))
  kGeluTanh,  ///< x/2 (1 + tanh(sqrt(2/pi) (x + 0.044715 x^3)))
  // Two numeric operands.
  kAdd,
  kSub,
  kMul,
  kDiv,  ///< Integers round towards zero; x / 0 is 0, and the lowest value over -1 is itself.
  kRem,  ///< Has the sign of the dividend, like fmod. For integers x % 0 is 0.
  kPow,  ///< Integers multiply exactly; a negative exponent gives 0 unless the base is 1 or -1.
  // Two operands of any type. NaN propagates.
  kMax,
  kMin,
  // Integers bit by bit, or bools.
  kNot,
  kAnd,
  kOr,
  kXor,
  // Two integers. The count is taken as unsigned, and one past the width shifts everything out.
  kShiftLeft,
  kShiftRight,  ///< Arithmetic for signed types.
  // Two of any type, to bool. False if either is NaN.
  kEqual,
  kLess,
  kLessEqual,
  /// A bool, then the values for true and for false.
  kSelect,
  /// To any type. Float to float rounds to nearest even. Float to integer truncates to i64 (u64 for that type),
  /// saturating, with NaN as 0, and then wraps as integer to integer does. Anything but zero is true.
  kCast,
  /// To a type of the same size in bytes.
  kBitcast,
  // Checks, whose result is their first operand. Where one fails, a kernel goes on but reports it, and the run ends in
  // an error. The reference evaluator reports nothing.
  kCheckIndex,    ///< Three i64: the first must be between the other two, which are included.
  kCheckDivisor,  ///< An i64 that must not be zero.
  // An f16 that must not have become infinite, or only not positively or negatively so, by being rounded to that type.
  // Fusion adds these to the bodies of steps, where the f16 may have been widened to f32.
  kCheckOverflow,
  kCheckPositiveOverflow,
  kCheckNegativeOverflow,
};

enum class OperandClass : std::uint8_t { kAny, kNumber, kFloat, kInteger, kBits };

struct ScalarOpInfo {
  ScalarOp op;
  std::string_view name;
  int arity;
  OperandClass operands;
  bool is_commutative = false;
};

std::span<const ScalarOpInfo> all_scalar_ops();
const ScalarOpInfo& info(ScalarOp op);
bool is_comparison(ScalarOp op);
bool is_check(ScalarOp op);
bool is_overflow_check(ScalarOp op);

/// Found by argument-dependent lookup: the names of an enum's values, in order, for the text form.
std::span<const std::string_view> enum_names(ScalarOp);

}  // namespace temper

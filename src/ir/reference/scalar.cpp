#include "ir/reference/scalar.h"

#include <cmath>
#include <numbers>

#include "support/integers.h"

namespace temper::reference {
namespace {

using std::uint64_t;

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

uint64_t integer_power(uint64_t base, uint64_t exponent) {
  uint64_t result = 1;
  for (; exponent != 0; exponent >>= 1U, base *= base) {
    if ((exponent & 1U) != 0) result *= base;
  }
  return result;
}

/// The operations that read the bits of a signed type differently. The others are the same for both.
std::optional<uint64_t> apply_signed(ScalarOp op, int64_t x, int64_t y) {
  using enum ScalarOp;
  const uint64_t negated = 0 - static_cast<uint64_t>(x);
  switch (op) {
    case kAbs:
      return x < 0 ? negated : x;
    case kSign:
      return static_cast<int>(x > 0) - static_cast<int>(x < 0);
    case kDiv:
      return y == 0 ? 0 : y == -1 ? negated : x / y;
    case kRem:
      return y == 0 || y == -1 ? 0 : x % y;
    case kPow:
      return y >= 0 || x == 1 || x == -1 ? integer_power(x, y) : 0;
    case kMax:
      return std::max(x, y);
    case kMin:
      return std::min(x, y);
    case kShiftRight:
      return x >> std::min<uint64_t>(y, 63);
    case kLess:
      return x < y;
    case kLessEqual:
      return x <= y;
    default:
      return std::nullopt;
  }
}

uint64_t apply_unsigned(ScalarOp op, uint64_t x, uint64_t y) {
  using enum ScalarOp;
  switch (op) {
    case kNeg:
      return 0 - x;
    case kAbs:
      return x;
    case kSign:
      return static_cast<uint64_t>(x != 0);
    case kAdd:
      return x + y;
    case kSub:
      return x - y;
    case kMul:
      return x * y;
    case kDiv:
      return y == 0 ? 0 : x / y;
    case kRem:
      return y == 0 ? 0 : x % y;
    case kPow:
      return integer_power(x, y);
    case kMax:
      return std::max(x, y);
    case kMin:
      return std::min(x, y);
    case kNot:
      return ~x;
    case kAnd:
      return x & y;
    case kOr:
      return x | y;
    case kXor:
      return x ^ y;
    case kShiftLeft:
      return y < 64 ? x << y : 0;
    case kShiftRight:
      return y < 64 ? x >> y : 0;
    case kEqual:
      return static_cast<uint64_t>(x == y);
    case kLess:
      return static_cast<uint64_t>(x < y);
    case kLessEqual:
      return static_cast<uint64_t>(x <= y);
    default:
      fail(Code::kInternal, "{} is not an operation on integers", info(op).name);
  }
}

}  // namespace

double apply(ScalarOp op, DType /*dtype*/, double x, double y) {
  using enum ScalarOp;
  if (is_check(op)) return x;
  switch (op) {
    case kNeg:
      return -x;
    case kAbs:
      return std::abs(x);
    case kSign:
      return x > 0 ? 1 : x < 0 ? -1 : x;
    case kFloor:
      return std::floor(x);
    case kCeil:
      return std::ceil(x);
    case kRound:
      return std::nearbyint(x);
    case kSqrt:
      return std::sqrt(x);
    case kRsqrt:
      return 1 / std::sqrt(x);
    case kExp:
      return std::exp(x);
    case kExpm1:
      return std::expm1(x);
    case kLog:
      return std::log(x);
    case kLog1p:
      return std::log1p(x);
    case kSin:
      return std::sin(x);
    case kCos:
      return std::cos(x);
    case kTan:
      return std::tan(x);
    case kAsin:
      return std::asin(x);
    case kAcos:
      return std::acos(x);
    case kAtan:
      return std::atan(x);
    case kSinh:
      return std::sinh(x);
    case kCosh:
      return std::cosh(x);
    case kTanh:
      return std::tanh(x);
    case kAsinh:
      return std::asinh(x);
    case kAcosh:
      return std::acosh(x);
    case kAtanh:
      return std::atanh(x);
    case kErf:
      return std::erf(x);
    case kSigmoid:
      return sigmoid(x);
    // These two forms do not cancel for negative x: 1 + erf(t) = erfc(-t), and 1 + tanh(t) = 2 sigmoid(2t).
    case kGelu:
      return x / 2 * std::erfc(-x / std::numbers::sqrt2);
    case kGeluTanh:
      return x * sigmoid(2 * std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x));
    case kAdd:
      return x + y;
    case kSub:
      return x - y;
    case kMul:
      return x * y;
    case kDiv:
      return x / y;
    case kRem:
      return std::fmod(x, y);
    case kPow:
      return std::pow(x, y);
    case kMax:
      return x > y || std::isnan(x) ? x : y;
    case kMin:
      return x < y || std::isnan(x) ? x : y;
    case kEqual:
      return static_cast<double>(x == y);
    case kLess:
      return static_cast<double>(x < y);
    case kLessEqual:
      return static_cast<double>(x <= y);
    default:
      fail(Code::kInternal, "{} is not an operation on floats", info(op).name);
  }
}

int64_t apply(ScalarOp op, DType dtype, int64_t x, int64_t y) {
  if (is_check(op)) return x;
  if (dtype == DType::kBool && op == ScalarOp::kNot) return static_cast<int64_t>(x == 0);
  const std::optional<uint64_t> result = is_signed_integer(dtype) ? apply_signed(op, x, y) : std::nullopt;
  return static_cast<int64_t>(result ? *result : apply_unsigned(op, x, y));
}

void apply_to_all(ScalarOp op, DType dtype, double* x, const double* y, int64_t count) {
  // Folding into weights is nearly all sums and products, which vectorise once they are out of the switch.
  if (op == ScalarOp::kAdd) {
    for (int64_t i = 0; i < count; ++i) x[i] += y[i];
  } else if (op == ScalarOp::kMul) {
    for (int64_t i = 0; i < count; ++i) x[i] *= y[i];
  } else {
    for (int64_t i = 0; i < count; ++i) x[i] = apply(op, dtype, x[i], y[i]);
  }
}

void apply_to_all(ScalarOp op, DType dtype, int64_t* x, const int64_t* y, int64_t count) {
  for (int64_t i = 0; i < count; ++i) x[i] = apply(op, dtype, x[i], y[i]);
}

void load(const Tensor& tensor, int64_t offset, int64_t step, int64_t count, double* values) {
  if (tensor.dtype() == DType::kF32) {
    const float* data = static_cast<const float*>(tensor.data());
    for (int64_t i = 0; i < count; ++i) values[i] = data[offset + i * step];
  } else {
    for (int64_t i = 0; i < count; ++i) values[i] = load_as_double(tensor.dtype(), tensor.data(), offset + i * step);
  }
}

void load(const Tensor& tensor, int64_t offset, int64_t step, int64_t count, int64_t* values) {
  for (int64_t i = 0; i < count; ++i) values[i] = load_as_int(tensor.dtype(), tensor.data(), offset + i * step);
}

void store(const Tensor& tensor, int64_t offset, int64_t count, const double* values) {
  if (tensor.dtype() == DType::kF32) {
    auto* data = static_cast<float*>(tensor.data());
    for (int64_t i = 0; i < count; ++i) data[offset + i] = static_cast<float>(values[i]);
  } else {
    for (int64_t i = 0; i < count; ++i) store_double(tensor.dtype(), tensor.data(), offset + i, values[i]);
  }
}

void store(const Tensor& tensor, int64_t offset, int64_t count, const int64_t* values) {
  for (int64_t i = 0; i < count; ++i) store_int(tensor.dtype(), tensor.data(), offset + i, values[i]);
}

}  // namespace temper::reference

// The scalar operations on single elements, as `ir/scalar_op.h` defines them.
#pragma once

#include <cmath>
#include <cstdint>
#include <limits>
#include <numbers>
#include <type_traits>

#include "ir/scalar_op.h"
#include "support/fail.h"
#include "temper/tensor.h"

namespace temper::cpu {

/// Calls `visit` with a value of the C++ type that holds `dtype`, which is no narrow float or sub-byte integer.
template <class Visit>
decltype(auto) with_element_type(DType dtype, const Visit& visit) {
  switch (dtype) {
    case DType::kF32:
      return visit(float{});
    case DType::kF64:
      return visit(double{});
    case DType::kI8:
      return visit(std::int8_t{});
    case DType::kI16:
      return visit(std::int16_t{});
    case DType::kI32:
      return visit(std::int32_t{});
    case DType::kI64:
      return visit(std::int64_t{});
    case DType::kU8:
    case DType::kBool:
      return visit(std::uint8_t{});
    case DType::kU16:
      return visit(std::uint16_t{});
    case DType::kU32:
      return visit(std::uint32_t{});
    case DType::kU64:
      return visit(std::uint64_t{});
    default:
      fail(Code::kInternal, "the CPU does no arithmetic in {}", dtype_name(dtype));
  }
}

/// Calls `visit` with an unsigned integer of that size.
template <class Visit>
decltype(auto) with_element_size(int64_t size_bytes, const Visit& visit) {
  switch (size_bytes) {
    case 1:
      return visit(std::uint8_t{});
    case 2:
      return visit(std::uint16_t{});
    case 4:
      return visit(std::uint32_t{});
    default:
      return visit(std::uint64_t{});
  }
}

namespace scalar {

/// The type in which arithmetic on `T` wraps around instead of overflowing.
template <class T>
using Wrapping = std::conditional_t<std::is_integral_v<T>, std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>, T>;

template <class T>
T add(T a, T b) {
  return static_cast<T>(Wrapping<T>(a) + Wrapping<T>(b));
}
template <class T>
T subtract(T a, T b) {
  return static_cast<T>(Wrapping<T>(a) - Wrapping<T>(b));
}
template <class T>
T multiply(T a, T b) {
  return static_cast<T>(Wrapping<T>(a) * Wrapping<T>(b));
}
template <class T>
T negate(T a) {
  return static_cast<T>(-Wrapping<T>(a));
}
template <class T>
T maximum(T a, T b) {
  return a > b || std::isnan(a) ? a : b;
}
template <class T>
T minimum(T a, T b) {
  return a < b || std::isnan(a) ? a : b;
}
template <class T>
T sign(T a) {
  return a > 0 ? T(1) : a < 0 ? T(-1) : a;
}

template <class T>
T absolute(T a) {
  if constexpr (std::is_floating_point_v<T>) return std::abs(a);
  return a < 0 ? negate(a) : a;
}

template <class T>
T divide(T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    if (b == 0) return 0;
    if (std::is_signed_v<T> && b == T(-1)) return negate(a);
  }
  return a / b;
}

template <class T>
T remainder(T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    return b == 0 || (std::is_signed_v<T> && b == T(-1)) ? 0 : a % b;
  } else {
    return std::fmod(a, b);
  }
}

template <class T>
T power(T base, T exponent) {
  if constexpr (std::is_integral_v<T>) {
    if (exponent < 0) return base == 1 || base == T(-1) ? (exponent % 2 == 0 ? 1 : base) : 0;
    T result = 1;
    for (; exponent != 0; exponent /= 2, base = multiply(base, base)) {
      if (exponent % 2 != 0) result = multiply(result, base);
    }
    return result;
  } else {
    return std::pow(base, exponent);
  }
}

template <class T>
bool shifts_everything_out(T count) {
  return static_cast<std::make_unsigned_t<T>>(count) >= 8 * sizeof(T);
}
template <class T>
T shift_left(T a, T count) {
  return shifts_everything_out(count) ? 0 : static_cast<T>(Wrapping<T>(a) << count);
}
template <class T>
T shift_right(T a, T count) {
  return shifts_everything_out(count) ? (a < 0 ? T(-1) : T(0)) : static_cast<T>(a >> count);
}

template <class T>
T sigmoid(T x) {
  return x < 0 ? std::exp(x) / (1 + std::exp(x)) : 1 / (1 + std::exp(-x));
}
template <class T>
T gelu(T x) {
  return x / 2 * std::erfc(-x / std::numbers::sqrt2_v<T>);
}
template <class T>
T gelu_tanh(T x) {
  return x * sigmoid(2 * std::numbers::sqrt2_v<T> * std::numbers::inv_sqrtpi_v<T> * (x + T(0.044715) * x * x * x));
}

template <class To, class From>
To cast(From x) {
  if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
    using Wide = std::conditional_t<std::is_same_v<To, uint64_t>, uint64_t, int64_t>;
    using Limits = std::numeric_limits<Wide>;
    if (std::isnan(x)) return 0;
    if (x >= static_cast<From>(Limits::max())) return static_cast<To>(Limits::max());
    return static_cast<To>(x <= static_cast<From>(Limits::min()) ? Limits::min() : static_cast<Wide>(x));
  } else {
    return static_cast<To>(x);
  }
}

}  // namespace scalar

/// Calls `visit<function>()` with the function for a sum, a product, a maximum or a minimum.
template <class T, class Visit>
auto with_combination(ScalarOp op, const Visit& visit) {
  if (op == ScalarOp::kAdd) return visit.template operator()<scalar::add<T>>();
  if (op == ScalarOp::kMul) return visit.template operator()<scalar::multiply<T>>();
  if (op == ScalarOp::kMax) return visit.template operator()<scalar::maximum<T>>();
  return visit.template operator()<scalar::minimum<T>>();
}

}  // namespace temper::cpu

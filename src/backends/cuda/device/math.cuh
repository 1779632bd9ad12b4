// The scalar operations that C does not have, or leaves undefined for some operands, as `ir/scalar_op.h` defines them.
#pragma once

#include "backends/cuda/device/checks.cuh"
#include "backends/cuda/device/elements.cuh"

// ---- Indices

template <class T>
DEVICE T floor_div(T a, T b) {
  return b == 0 ? 0 : a / b - T(a % b != 0 && (a < 0) != (b < 0));
}

template <class T>
DEVICE T floor_mod(T a, T b) {
  return a - b * floor_div(a, b);
}

template <class T>
DEVICE T first_not_one(T a, T b) {
  return a != 1 ? a : b;
}

// ---- Integers

template <class T>
constexpr bool kIsSigned = T(-1) < T(0);

template <class T>
DEVICE T wrapping_add(T a, T b) {
  return T(u64(a) + u64(b));
}

template <class T>
DEVICE T wrapping_sub(T a, T b) {
  return T(u64(a) - u64(b));
}

template <class T>
DEVICE T wrapping_mul(T a, T b) {
  return T(u64(a) * u64(b));
}

template <class T>
DEVICE T wrapping_neg(T a) {
  return wrapping_sub(T(0), a);
}

template <class T>
DEVICE T wrapping_abs(T a) {
  return a > 0 || !kIsSigned<T> ? a : wrapping_neg(a);
}

template <class T>
DEVICE T integer_div(T a, T b) {
  return b == 0 ? T(0) : kIsSigned<T> && b == T(-1) ? wrapping_neg(a) : T(a / b);
}

template <class T>
DEVICE T integer_rem(T a, T b) {
  return b == 0 || (kIsSigned<T> && b == T(-1)) ? T(0) : T(a % b);
}

template <class T>
DEVICE T integer_pow(T base, T exponent) {
  if (kIsSigned<T> && i64(exponent) < 0) return base == T(1) || base == T(-1) ? (exponent & 1 ? base : T(1)) : T(0);
  T result = 1;
  for (; exponent != 0; exponent >>= 1, base = wrapping_mul(base, base)) {
    if (exponent & 1) result = wrapping_mul(result, base);
  }
  return result;
}

template <class T>
DEVICE T shift_left(T a, T count) {
  return u64(count) < 8 * sizeof(T) ? T(u64(a) << count) : T(0);
}

template <class T>
DEVICE T shift_right(T a, T count) {
  return u64(count) < 8 * sizeof(T) ? T(a >> count) : kIsSigned<T> && i64(a) < 0 ? T(-1) : T(0);
}

template <class Float>
DEVICE i64 truncate_to_i64(Float a) {
  if (a != a) return 0;
  return a >= Float(0x1p63) ? 0x7fffffffffffffff : a <= Float(-0x1p63) ? -0x7fffffffffffffff - 1 : i64(a);
}

template <class Float>
DEVICE u64 truncate_to_u64(Float a) {
  return a >= Float(0x1p64) ? ~u64(0) : a > 0 ? u64(a) : 0;
}

// Conversions between floats and bytes have a unit of their own, which is eight times slower than the one that adds.
// These add instead: from 2^23 to 2^24, the bits of a float count whole numbers.

DEVICE f32 byte_to_float(u8 a) { return bit_cast<f32>(0x4b000000u | a) - 0x1p23f; }

template <int kCount>
DEVICE f32 byte_to_float(const Packed<u8, kCount>& bytes, int lane) {
#ifdef __CUDA_ARCH__
  return bit_cast<f32>(__byte_perm(bytes.words[lane / 4], 0x4b000000, 0x7440 + lane % 4)) - 0x1p23f;
#else
  return byte_to_float(u8(bytes.words[lane / 4] >> lane % 4 * 8));
#endif
}

/// `T(clamp(rint(a) + zero_point, low, high))`, all three of which are values of `T`.
template <class T>
DEVICE T round_to_byte(f32 a, int zero_point, int low, int high) {
  const f32 counted = fminf(fmaxf(a, f32(low - zero_point)), f32(high - zero_point)) + 0x1.8p23f;
  return low != 0 && a != a ? T(0) : T(bit_cast<int>(counted) + zero_point);
}

// ---- Any type

template <class T>
DEVICE T sign(T a) {
  return a > 0 ? T(1) : a == 0 || a != a ? a : T(-1);
}

template <class T>
DEVICE T maximum(T a, T b) {
  return a > b || a != a ? a : b;
}

template <class T>
DEVICE T minimum(T a, T b) {
  return a < b || a != a ? a : b;
}

#if __CUDA_ARCH__ >= 800
DEVICE f32 maximum(f32 a, f32 b) {
  f32 result;
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
  return result;
}

DEVICE f32 minimum(f32 a, f32 b) {
  f32 result;
  asm("min.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
  return result;
}
#endif

// ---- Floats. The forms of GELU do not cancel for negative x: 1 + erf(t) = erfc(-t), and 1 + tanh(t) = 2 sigmoid(2t).

template <class Float>
DEVICE Float gelu_tanh_argument(Float x) {
  return x * (Float(1.5957691216057308) + Float(0.07135481627260025) * x * x);
}

DEVICE f32 sigmoid(f32 x) { return 1 / (1 + expf(-x)); }
DEVICE f64 sigmoid(f64 x) { return 1 / (1 + exp(-x)); }
DEVICE f32 gelu(f32 x) { return 0.5f * x * erfcf(-0.70710678f * x); }
DEVICE f64 gelu(f64 x) { return 0.5 * x * erfc(-0.7071067811865476 * x); }

template <class Float>
DEVICE Float gelu_tanh(Float x) {
  return x * sigmoid(gelu_tanh_argument(x));
}

// ---- Cheaper forms, for results that are rounded to 16 bits anyway

DEVICE f32 quick_exp2(f32 x) {
#ifdef __CUDA_ARCH__
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
#else
  return exp2f(x);
#endif
}

DEVICE f32 quick_reciprocal(f32 x) {
#ifdef __CUDA_ARCH__
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
#else
  return 1 / x;
#endif
}

/// Within two units in the last place, over the whole range.
DEVICE f32 quick_div(f32 a, f32 b) {
#ifdef __CUDA_ARCH__
  asm("div.full.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
#else
  return a / b;
#endif
}

DEVICE f32 quick_exp(f32 x) { return quick_exp2(1.44269504f * x); }
DEVICE f32 quick_sigmoid(f32 x) { return quick_reciprocal(1 + quick_exp(-x)); }
DEVICE f32 quick_gelu_tanh(f32 x) { return x * quick_sigmoid(gelu_tanh_argument(x)); }

/// One special-function instruction instead of two, which are what bounds an epilogue. It is off by at most 2^-12.
DEVICE f32 sigmoid_by_tanh(f32 x) {
#if __CUDA_ARCH__ >= 750
  x *= 0.5f;
  asm("tanh.approx.f32 %0, %0;" : "+f"(x));
  return 0.5f * x + 0.5f;
#else
  return quick_sigmoid(x);
#endif
}

/// gelu(x) = max(x, 0) - |x| Q(|x|), where Q is the tail of the normal distribution. The polynomial is a weighted
/// minimax fit to log2 Q on [0, 6], and the result is off by less than 1e-5.
DEVICE f32 quick_gelu(f32 x) {
  const f32 a = fminf(fabsf(x), 6);
  const f32 log_tail =
      ((((-3.2931821e-4f * a + 5.9481356e-3f) * a - 4.8761071e-2f) * a - 0.46328504f) * a - 1.1496055f) * a -
      1.0000875f;
  return maximum(x, 0.0f) - a * quick_exp2(log_tail);
}

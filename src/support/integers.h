// Integer arithmetic on sizes that come from users: it reports overflow instead of wrapping.
#pragma once

#include <cstdint>
#include <vector>

#include "support/fail.h"

namespace temper {

using std::int64_t;
using Ints = std::vector<int64_t>;

[[noreturn]] void throw_size_overflow();

inline int64_t checked_add(int64_t a, int64_t b) {
  int64_t result = 0;
  if (__builtin_add_overflow(a, b, &result)) throw_size_overflow();
  return result;
}

inline int64_t checked_mul(int64_t a, int64_t b) {
  int64_t result = 0;
  if (__builtin_mul_overflow(a, b, &result)) throw_size_overflow();
  return result;
}

int64_t checked_product(const Ints& sizes);

/// Rounds towards minus infinity. Dividing by zero gives zero: only the indices of an empty tensor do that.
inline int64_t floor_div(int64_t a, int64_t b) {
  if (b == 0) return 0;
  if (b == -1) return checked_mul(a, -1);
  return a / b - static_cast<int64_t>(a % b != 0 && (a < 0) != (b < 0));
}

/// `a - b * floor_div(a, b)`
inline int64_t floor_mod(int64_t a, int64_t b) {
  if (b == 0) return a;
  if (b == -1) return 0;
  const int64_t rest = a % b;
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

/// For `a >= 0` and `b > 0`.
constexpr int64_t ceil_div(int64_t a, int64_t b) { return a / b + static_cast<int64_t>(a % b != 0); }
constexpr int64_t round_up(int64_t a, int64_t multiple) { return ceil_div(a, multiple) * multiple; }

/// The size of a container as the `int` that ranks, axes and operand numbers use.
template <class Container>
int count_of(const Container& container) {
  return static_cast<int>(container.size());
}

}  // namespace temper

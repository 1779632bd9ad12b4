// The meaning of each scalar operation. Every float is held as a double, and every integer or bool as an int64_t that
// is extended from its own width; storing an element rounds or wraps it back to its type.
#pragma once

#include <cstdint>

#include "ir/scalar_op.h"
#include "support/dtype.h"

namespace temper::reference {

/// Operations on one operand ignore `y`, and comparisons give 0 or 1. Not for selects and casts.
double apply(ScalarOp op, DType dtype, double x, double y);
std::int64_t apply(ScalarOp op, DType dtype, std::int64_t x, std::int64_t y);

/// `x[i] = apply(op, dtype, x[i], y[i])`
void apply_to_all(ScalarOp op, DType dtype, double* x, const double* y, std::int64_t count);
void apply_to_all(ScalarOp op, DType dtype, std::int64_t* x, const std::int64_t* y, std::int64_t count);

/// Reads `count` elements that are `step` apart.
void load(const Tensor& tensor, std::int64_t offset, std::int64_t step, std::int64_t count, double* values);
void load(const Tensor& tensor, std::int64_t offset, std::int64_t step, std::int64_t count, std::int64_t* values);
/// Writes `count` consecutive elements.
void store(const Tensor& tensor, std::int64_t offset, std::int64_t count, const double* values);
void store(const Tensor& tensor, std::int64_t offset, std::int64_t count, const std::int64_t* values);

template <class Number>
Number element(const Tensor& tensor, std::int64_t offset) {
  Number value{};
  load(tensor, offset, 1, 1, &value);
  return value;
}

}  // namespace temper::reference

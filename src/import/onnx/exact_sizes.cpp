// Exporters compute sizes in floats, as in `floor(float(h) * 2)` or `ceil(float(w) / 32)`. Evaluated as exact
// fractions, these become `Dim`s, and the engine need not stop to read a size.
#include <bit>
#include <cmath>

#include "import/onnx/shape_math.h"

namespace temper::onnx {
namespace {

constexpr int64_t kLargestDenominator = 1 << 12;
constexpr int kDeepest = 12;
constexpr int64_t kLongest = 16;

struct Fraction {
  Dim top;
  int64_t bottom = 1;

  /// Whether a float holds it without rounding, for sizes of any practical magnitude.
  bool is_exact() const {
    return std::has_single_bit(static_cast<std::uint64_t>(bottom)) && bottom <= kLargestDenominator;
  }
};

using MaybeFraction = std::optional<Fraction>;

MaybeFraction fraction_of(double value) {
  for (int64_t bottom = 1; bottom <= kLargestDenominator && std::abs(value) < (1 << 24); bottom *= 2) {
    const double top = value * static_cast<double>(bottom);
    if (top == std::floor(top)) return Fraction{static_cast<int64_t>(top), bottom};
  }
  return std::nullopt;
}

MaybeFraction combine(ScalarOp op, const Fraction& x, const Fraction& y) {
  if (!x.is_exact() || !y.is_exact()) return std::nullopt;
  if (op == ScalarOp::kAdd) return Fraction{x.top * y.bottom + y.top * x.bottom, x.bottom * y.bottom};
  if (op == ScalarOp::kSub) return Fraction{x.top * y.bottom - y.top * x.bottom, x.bottom * y.bottom};
  if (op == ScalarOp::kMul) return Fraction{x.top * y.top, x.bottom * y.bottom};
  if (op != ScalarOp::kDiv || y.top.constant().value_or(0) <= 0) return std::nullopt;
  return Fraction{x.top * y.bottom, checked_mul(x.bottom, y.top.value())};
}

MaybeFraction element(Value x, int64_t index, int depth);

MaybeFraction mapped_element(Value x, ScalarOp op, int64_t index, int depth) {
  const auto operand = [&](int which) {
    const Value value = x.operand(which);
    return element(value, element_count(value.shape()) == 1 ? 0 : index, depth - 1);
  };
  MaybeFraction first = operand(0);
  if (!first || op == ScalarOp::kCast) return first;
  if (op == ScalarOp::kFloor) return Fraction{floor_div(first->top, first->bottom)};
  if (op == ScalarOp::kCeil) return Fraction{ceil_div(first->top, first->bottom)};
  if (op == ScalarOp::kNeg) return Fraction{-first->top, first->bottom};
  const MaybeFraction second = info(op).arity == 2 ? operand(1) : std::nullopt;
  return second ? combine(op, *first, *second) : std::nullopt;
}

MaybeFraction element(Value x, int64_t index, int depth) {
  if (depth == 0 || x.rank() > 1 || !element_count(x.shape()).is_constant()) return std::nullopt;
  if (const Tensor* constant = x.constant()) return fraction_of(load_as_double(x.dtype(), constant->data(), index));
  if (const auto dims = x.dims()) return Fraction{dims->at(index)};
  if (x.dtype() != DType::kF32 && x.dtype() != DType::kF64) return std::nullopt;
  if (const auto* map = x.produced_by<Map>()) return mapped_element(x, map->op, index, depth);
  if (x.produced_by<Reshape>() != nullptr) return element(x.operand(0), index, depth - 1);
  if (const auto* slice = x.produced_by<Slice>()) {
    const auto source = (slice->starts.at(0) + slice->steps.at(0) * index).constant();
    return source ? element(x.operand(0), *source, depth - 1) : std::nullopt;
  }
  for (int part = 0; x.produced_by<Concat>() != nullptr && part < count_of(x.producer()->inputs); ++part) {
    const int64_t size = x.operand(part).dim(0).constant().value_or(Interval::kHighest);
    if (index < size) return element(x.operand(part), index, depth - 1);
    index -= size;
  }
  return std::nullopt;
}

}  // namespace

Value to_integer(Builder& b, Value x, DType dtype) {
  const int64_t count = element_count(x.shape()).constant().value_or(0);
  if (!is_float(x.dtype()) || x.constant() != nullptr || count == 0 || count > kLongest) return b.cast(x, dtype);
  std::vector<Dim> values;
  for (int64_t index = 0; index < count; ++index) {
    const MaybeFraction value = element(x, index, kDeepest);
    if (!value) return b.cast(x, dtype);
    values.push_back(value->bottom == 1
                         ? value->top
                         : floor_div(max(value->top, 0), value->bottom) + ceil_div(min(value->top, 0), value->bottom));
  }
  return b.cast(b.reshape(b.dims(values), x.shape()), dtype);
}

}  // namespace temper::onnx

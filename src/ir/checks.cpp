#include "ir/checks.h"

#include <algorithm>

#include "support/tensors.h"

namespace temper {
namespace {

/// The elements of a `Dims`, or the distinct ones of a constant of any size.
std::optional<std::vector<Dim>> known_integers(Value x) {
  if (x.constant() == nullptr) return x.dims();
  Ints values = to_ints(*x.constant());
  std::ranges::sort(values);
  values.erase(std::unique(values.begin(), values.end()), values.end());
  return to_shape(values);
}

/// The extremes of `known_integers`, which are enough to decide whether all are in a range.
std::optional<std::vector<Dim>> known_extremes(Value x) {
  if (x.constant() == nullptr) return x.dims();
  const Ints values = to_ints(*x.constant());
  if (values.empty()) return std::vector<Dim>();
  const auto [least, most] = std::ranges::minmax(values);
  return std::vector<Dim>{least, most};
}

bool is_never_zero(const Dim& value) { return provably(less(0, value)) || provably(less(value, 0)); }

}  // namespace

bool is_check(const Op& op) { return op.is<Map>() && is_check(op.as<Map>()->op); }

Value checked_index(Builder& b, Value indices, const Dim& first, const Dim& last) {
  if (!is_integer(indices.dtype())) fail(Code::kInvalidModel, "indices must be integers, but are {}", indices.type());
  const std::optional<std::vector<Dim>> known = known_extremes(indices);
  if (!known) return b.map(ScalarOp::kCheckIndex, {b.cast(indices, DType::kI64), b.dim(first), b.dim(last)});
  for (const Dim& index : *known) {
    if (provably(less_equal(first, index)) && provably(less_equal(index, last))) continue;
    b.require({max(max(first - index, index - last), 0),
               "index {} is out of range: it must be from {} to {}",
               {index, first, last}});
  }
  return indices;
}

Value checked_index(Builder& b, Value indices, const Dim& size) { return checked_index(b, indices, 0, size - 1); }

Value checked_take(Builder& b, Value x, Value indices, int axis) {
  return b.take(x, checked_index(b, indices, x.dim(axis)), axis);
}

Value checked_divisor(Builder& b, Value divisor) {
  if (!is_integer(divisor.dtype()) || provably_passes(ScalarOp::kCheckDivisor, {divisor})) return divisor;
  if (const auto* sizes = divisor.produced_by<Dims>()) {
    for (const Dim& size : std::vector(sizes->values))
      if (!is_never_zero(size)) b.require({one_if_equal(size, 0), "an integer is divided by zero"});
    return divisor;
  }
  return b.cast(b.add(Map{ScalarOp::kCheckDivisor}, {b.cast(divisor, DType::kI64)}), divisor.dtype());
}

bool provably_passes(ScalarOp check, const Values& operands) {
  if (check == ScalarOp::kCheckDivisor) {
    const auto divisors = known_integers(operands[0]);
    return divisors && std::ranges::all_of(*divisors, is_never_zero);
  }
  if (check != ScalarOp::kCheckIndex) return false;
  const auto are_in_order = [](Value lower, Value higher) {
    const auto lows = known_extremes(lower);
    const auto highs = known_extremes(higher);
    return lows && highs && std::ranges::all_of(*lows, [&](const Dim& low) {
             return std::ranges::all_of(*highs, [&](const Dim& high) { return provably(less_equal(low, high)); });
           });
  };
  return are_in_order(operands[1], operands[0]) && are_in_order(operands[0], operands[2]);
}

}  // namespace temper

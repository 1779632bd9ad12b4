// Exporters build masks and indices from ranges. Read as formulas in an element's position, these can often be decided
// without computing them, even when their sizes are symbolic.
#include <algorithm>
#include <cmath>
#include <limits>

#include "ir/checks.h"
#include "ir/reference/evaluate.h"
#include "passes/axis_orders.h"
#include "passes/patterns.h"
#include "passes/rules/rules.h"
#include "support/dtype.h"
#include "support/tensors.h"

namespace temper {
namespace {

using enum ScalarOp;

/// An element's position along each axis.
using Position = std::vector<Dim>;

constexpr int kDeepestFormula = 10;

Position any_position(const Shape& shape) {
  Position position;
  for (const Dim& size : shape)
    position.push_back(size == 1 ? Dim(0) : Dim::index(text("@i{}", position.size()), size));
  return position;
}

/// Where the element at `position` of `value` is in its operand, if `value` is a view that is simple enough.
std::optional<Position> through_view(Value value, const Position& position) {
  if (without_broadcast(value) != value) return position;
  if (const auto* slice = value.produced_by<Slice>()) {
    Position source;
    for (int axis = 0; axis < value.rank(); ++axis)
      source.push_back(slice->starts[axis] + slice->steps[axis] * position[axis]);
    return source;
  }
  const std::optional<Axes> sources = value.produced_by<Reshape>() != nullptr
                                          ? axes_kept_by_reshape(value.operand(0).shape(), value.shape())
                                          : std::nullopt;
  if (!sources) return std::nullopt;
  Position source(value.operand(0).rank(), 0);
  for (int axis = 0; axis < value.rank(); ++axis) {
    if ((*sources)[axis] >= 0) source[(*sources)[axis]] = position[axis];
  }
  return source;
}

/// `position` in a tensor that `value` broadcasts to, as a position in `value`.
Position within(Value value, Position position) {
  position.resize(value.rank());
  for (int axis = 0; axis < value.rank(); ++axis) position[axis] = value.dim(axis) == 1 ? 0 : position[axis];
  return position;
}

/// For a constant that counts up by one: that is what folding leaves of a small range.
std::optional<Dim> counting_formula(Value value, const Position& position) {
  const std::optional<std::vector<Dim>> elements = value.dims();
  if (!elements || elements->empty()) return std::nullopt;
  // Far from the ends of i64, so that no sum of these wraps around.
  constexpr int64_t kLargest = std::numeric_limits<std::int32_t>::max();
  const Dim& first = elements->front();
  if (first.offset() > kLargest || first.offset() < -kLargest) return std::nullopt;
  for (int i = 0; i < count_of(*elements); ++i) {
    if ((*elements)[i] != first + i) return std::nullopt;
  }
  Dim formula = first;
  const Shape strides = dense_strides(value.shape());
  for (int axis = 0; axis < value.rank(); ++axis) formula += strides[axis] * position[axis];
  return formula;
}

std::optional<Dim> formula_at(Value value, const Position& outer, int depth_left = kDeepestFormula) {
  if (depth_left == 0 || value.dtype() != DType::kI64) return std::nullopt;
  const Position position = within(value, outer);
  if (const auto* iota = value.produced_by<Iota>()) return position[iota->axis];
  if (const auto source = through_view(value, position)) return formula_at(value.operand(0), *source, depth_left - 1);
  if (!is_map(value, kAdd) && !is_map(value, kSub)) return counting_formula(value, position);
  const std::optional<Dim> x = formula_at(value.operand(0), position, depth_left - 1);
  const std::optional<Dim> y = x ? formula_at(value.operand(1), position, depth_left - 1) : std::nullopt;
  if (!y) return std::nullopt;
  return is_map(value, kAdd) ? *x + *y : *x - *y;
}

/// A formula that is at least zero exactly where the comparison holds.
std::optional<Dim> margin_of(ScalarOp comparison, const Values& operands, const Position& position) {
  if (comparison != kLess && comparison != kLessEqual) return std::nullopt;
  const std::optional<Dim> x = formula_at(operands[0], position);
  const std::optional<Dim> y = x ? formula_at(operands[1], position) : std::nullopt;
  if (!y) return std::nullopt;
  return *y - *x - (comparison == kLess ? 1 : 0);
}

// range < 0 -> false, and any other comparison of ranges that comes out the same everywhere
std::optional<Value> decide_index_comparison(Builder& b, const Match<Map>& map) {
  if (!is_comparison(map.op.op)) return std::nullopt;
  const std::optional<Dim> margin = margin_of(map.op.op, map.inputs, any_position(map.type().shape));
  const Truth holds = margin ? less_equal(0, *margin) : Truth::kUnknown;
  if (holds == Truth::kUnknown) return std::nullopt;
  return b.full(map.type().shape, provably(holds) ? 1 : 0, DType::kBool);
}

bool is_range_within_bounds(const Match<Map>& check) {
  const Position position = any_position(check.type().shape);
  const auto are_in_order = [&](int lower, int higher) {
    const std::optional<Dim> margin = margin_of(kLessEqual, {check.input(lower), check.input(higher)}, position);
    return margin && provably(less_equal(0, *margin));
  };
  return are_in_order(1, 0) && are_in_order(0, 2);
}

// check(x) -> x, if it cannot fail
std::optional<Value> drop_passing_check(Builder& b, const Match<Map>& map) {
  const ScalarOp op = map.op.op;
  if (!provably_passes(op, map.inputs) && !(op == kCheckIndex && is_range_within_bounds(map))) return std::nullopt;
  return b.broadcast(map.input(0), map.type().shape);
}

/// Only the lowest number of its type outweighs whatever the scores are; -1e9 does not. Models write it to few digits.
bool hides(double entry, DType dtype) { return entry <= 0.99 * lowest_value(dtype); }

/// The two numbers of a tensor that has one wherever a formula in the position is at least zero, and one elsewhere.
struct TwoValues {
  double inside = 0;
  double outside = 0;
};

/// For a constant matrix, if `margin` is a number plus its row less its column.
std::optional<TwoValues> two_values_of_constant(const Tensor& matrix, const Position& position, const Dim& margin) {
  const int rank = matrix.rank();
  if (rank < 2 || matrix.element_count() == 0) return std::nullopt;
  const int64_t columns = matrix.shape()[rank - 1];
  const std::optional<int64_t> diagonal = (margin - position[rank - 2] + position[rank - 1]).constant();
  if (!diagonal || matrix.element_count() != matrix.shape()[rank - 2] * columns) return std::nullopt;
  const auto entry = [&](int64_t i) { return load_as_double(matrix.dtype(), matrix.data(), i); };
  const TwoValues corners{entry(matrix.element_count() - columns), entry(columns - 1)};
  for (int64_t i = 0; i < matrix.element_count(); ++i) {
    if (entry(i) != (i % columns - i / columns <= *diagonal ? corners.inside : corners.outside)) return std::nullopt;
  }
  return corners;
}

/// Exporters turn one comparison of positions into a mask through all sorts of casts, selects and arithmetic. Each of
/// those maps is evaluated for both outcomes.
std::optional<TwoValues> two_values_at(Value value, const Position& outer, const Dim& margin,
                                       int depth_left = kDeepestFormula) {
  if (depth_left == 0) return std::nullopt;
  if (const std::optional<double> number = value.scalar()) return TwoValues{*number, *number};
  const Position position = within(value, outer);
  if (value.constant() != nullptr) return two_values_of_constant(*value.constant(), position, margin);
  if (const auto source = through_view(value, position))
    return two_values_at(value.operand(0), *source, margin, depth_left - 1);
  const auto* map = value.produced_by<Map>();
  if (map == nullptr || is_check(*map)) return std::nullopt;
  if (const std::optional<Dim> own = margin_of(map->op, operands_of(value), position)) {
    if (*own != margin && *own != -margin - 1) return std::nullopt;
    return *own == margin ? TwoValues{1, 0} : TwoValues{0, 1};
  }
  Tensors operands;
  for (const Value& operand : operands_of(value)) {
    const std::optional<TwoValues> both = two_values_at(operand, position, margin, depth_left - 1);
    // A double must hold them exactly.
    if (!both || (is_integer(operand.dtype()) && std::max(std::abs(both->inside), std::abs(both->outside)) > INT32_MAX))
      return std::nullopt;
    operands.push_back(tensor_of_doubles(operand.dtype(), {2}, {both->inside, both->outside}));
  }
  Bindings none;
  const std::vector<double> results = to_doubles(evaluate_op(*map, operands, {{value.dtype(), {2}}}, none).front());
  return TwoValues{results[0], results[1]};
}

/// Of a mask [1, 1, queries, keys], which is either added or says which scores are kept.
bool is_causal_triangle(Value mask) {
  const Position position = any_position(mask.shape());
  const auto values = two_values_at(mask, position, position[2] + mask.dim(3) - mask.dim(2) - position[3]);
  if (!values) return false;
  if (mask.dtype() == DType::kBool) return values->inside == 1 && values->outside == 0;
  return values->inside == 0 && hides(values->outside, mask.dtype());
}

// attention(q, k, v, a triangle) -> causal attention(q, k, v)
std::optional<Value> recognise_causal_mask(Builder& b, const Match<Attention>& attention) {
  if (attention.inputs.size() < 4) return std::nullopt;
  const Dim& queries = attention.input(0).dim(1);
  const Dim& keys = attention.input(1).dim(1);
  const auto is_triangle = [&](Value mask) {
    return mask.shape() == Shape{1, 1, queries, keys} && is_causal_triangle(mask);
  };
  if (!provably(less_equal(queries, keys)) ||
      !std::all_of(attention.inputs.begin() + 3, attention.inputs.end(), is_triangle)) {
    return std::nullopt;
  }
  Attention causal = attention.op;
  causal.causal = true;
  return b.add(causal, {attention.input(0), attention.input(1), attention.input(2)});
}

}  // namespace

Rules index_rules() {
  return {TEMPER_RULE(decide_index_comparison), TEMPER_RULE(drop_passing_check), TEMPER_RULE(recognise_causal_mask)};
}

}  // namespace temper

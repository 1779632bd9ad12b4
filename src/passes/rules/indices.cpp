// Exporters build masks and indices from ranges. Read as formulas in an element's position, these can often be decided
// without computing them, even when their sizes are symbolic.
#include <algorithm>
#include <limits>

#include "ir/checks.h"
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

/// Of a mask [1, 1, queries, keys], which is either added or says which scores are kept.
bool is_constant_triangle(const Tensor& mask) {
  const int64_t queries = mask.shape()[2];
  const int64_t keys = mask.shape()[3];
  for (int64_t i = 0; i < queries * keys; ++i) {
    const double entry = load_as_double(mask.dtype(), mask.data(), i);
    const bool is_visible = i % keys <= i / keys + keys - queries;
    if (mask.dtype() == DType::kBool ? is_visible != (entry != 0)
                                     : (is_visible ? entry != 0 : !hides(entry, mask.dtype()))) {
      return false;
    }
  }
  return true;
}

/// The same for a mask that is made by comparing the positions of key and query.
bool is_computed_triangle(Value mask) {
  Position position = any_position(mask.shape());
  const Dim wanted = position[2] + mask.dim(3) - mask.dim(2) - position[3];
  bool shows_if_true = true;
  const auto skip_views = [&](Value value) {
    for (int i = 0; i < kDeepestFormula; ++i, value = value.operand(0)) {
      position = within(value, position);
      if (is_map(value, kNot)) {
        shows_if_true = !shows_if_true;
      } else if (const std::optional<Position> source = through_view(value, position)) {
        position = *source;
      } else {
        break;
      }
    }
    return value;
  };
  if (mask.dtype() != DType::kBool) {
    const Value select = skip_views(mask);
    if (!is_map(select, kSelect)) return false;
    shows_if_true = select.operand(1).scalar() == 0.0;
    const std::optional<double> fill = select.operand(shows_if_true ? 2 : 1).scalar();
    if (select.operand(shows_if_true ? 1 : 2).scalar() != 0.0 || !fill || !hides(*fill, mask.dtype())) return false;
    mask = select.operand(0);
  }
  const Value condition = skip_views(mask);
  const auto* comparison = condition.produced_by<Map>();
  return comparison != nullptr &&
         margin_of(comparison->op, operands_of(condition), position) == (shows_if_true ? wanted : -wanted - 1);
}

// attention(q, k, v, a triangle) -> causal attention(q, k, v)
std::optional<Value> recognise_causal_mask(Builder& b, const Match<Attention>& attention) {
  if (attention.inputs.size() < 4) return std::nullopt;
  const Dim& queries = attention.input(0).dim(1);
  const Dim& keys = attention.input(1).dim(1);
  const auto is_triangle = [&](Value mask) {
    if (mask.shape() != Shape{1, 1, queries, keys}) return false;
    return mask.constant() != nullptr ? is_constant_triangle(*mask.constant()) : is_computed_triangle(mask);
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

#include <algorithm>

#include "passes/patterns.h"
#include "passes/rules/rules.h"

namespace temper {
namespace {

/// Neighbouring axes that a reshape turns into other neighbouring axes with as many elements.
struct AxisGroup {
  Axes from;  ///< Without those of size 1.
  Axes to;    ///< An axis of size 1 stays with the one before it.
};

/// The finest groups, if the sizes can be matched up. Leading axes of size 1 are a group with nothing in `from`.
std::optional<std::vector<AxisGroup>> reshape_groups(const Shape& from, const Shape& to) {
  if (element_count(from) == 0) return std::nullopt;
  std::vector<AxisGroup> groups(1);
  Dim from_count = 1;
  Dim to_count = 1;
  int next_to = 0;
  const auto take_ones = [&] {
    while (next_to < count_of(to) && to[next_to] == 1) groups.back().to.push_back(next_to++);
  };
  take_ones();
  for (int axis = 0; axis < count_of(from); ++axis) {
    if (from[axis] == 1) continue;
    if (from_count == to_count) groups.emplace_back();
    groups.back().from.push_back(axis);
    from_count *= from[axis];
    Dim reached = to_count;
    for (int end = next_to; end < count_of(to) && to_count != from_count; ++end) {
      reached *= to[end];
      if (reached != from_count) continue;
      while (next_to <= end) groups.back().to.push_back(next_to++);
      to_count = reached;
      take_ones();
    }
  }
  if (from_count != to_count || next_to != count_of(to)) return std::nullopt;
  return groups;
}

/// The `q` for which `reshape(transpose(x, order), to)` is `transpose(reshape(x), q)`. There is one if the axes that
/// the reshape merges are neighbours in `x` too.
std::optional<Axes> order_after_reshape(const Shape& x, const Axes& order, const Shape& to) {
  std::optional<std::vector<AxisGroup>> groups = reshape_groups(permute(x, order), to);
  if (!groups) return std::nullopt;
  const auto first_source = [&](const AxisGroup& group) { return group.from.empty() ? -1 : order[group.from.front()]; };
  std::sort(groups->begin(), groups->end(),
            [&](const AxisGroup& a, const AxisGroup& b) { return first_source(a) < first_source(b); });
  Axes sources;
  Axes stored;
  for (const AxisGroup& group : *groups) {
    for (const int axis : group.from) sources.push_back(order[axis]);
    stored.insert(stored.end(), group.to.begin(), group.to.end());
  }
  if (!std::is_sorted(sources.begin(), sources.end())) return std::nullopt;
  return inverse_order(stored);
}

// transpose(transpose(x, p), q) -> transpose(x, p[q])
std::optional<Value> merge_transposes(Builder& b, const Match<Transpose>& outer) {
  const Value x = outer.input(0);
  if (is_identity_order(outer.op.order)) return x;
  const auto* inner = x.produced_by<Transpose>();
  if (inner == nullptr) return std::nullopt;
  return b.transpose(x.operand(0), permute(inner->order, outer.op.order));
}

// reshape(transpose(x)) -> transpose(reshape(x))
std::optional<Value> reshape_before_transpose(Builder& b, const Match<Reshape>& reshape) {
  const auto* transpose = reshape.input(0).produced_by<Transpose>();
  if (transpose == nullptr) return std::nullopt;
  const Value x = reshape.input(0).operand(0);
  const std::optional<Axes> order = order_after_reshape(x.shape(), transpose->order, reshape.op.shape);
  if (!order) return std::nullopt;
  return b.transpose(b.reshape(x, permute(reshape.op.shape, inverse_order(*order))), *order);
}

// transpose(reshape(transpose(x))) -> reshape(transpose(x)), as in a channel or pixel shuffle
std::optional<Value> merge_transposes_across_reshape(Builder& b, const Match<Transpose>& outer) {
  if (outer.input(0).produced_by<Reshape>() == nullptr) return std::nullopt;
  const Value transposed = outer.input(0).operand(0);
  const auto* inner = transposed.produced_by<Transpose>();
  if (inner == nullptr) return std::nullopt;
  // Read backwards, the reshape follows a transpose.
  const Shape& result = outer.type().shape;
  const std::optional<Axes> back = order_after_reshape(result, inverse_order(outer.op.order), transposed.shape());
  if (!back) return std::nullopt;
  return b.reshape(b.transpose(transposed.operand(0), permute(inner->order, inverse_order(*back))), result);
}

// transpose(x) -> reshape(x), if only axes of size 1 move
std::optional<Value> transpose_as_reshape(Builder& b, const Match<Transpose>& transpose) {
  if (!keeps_memory_order(transpose.input(0).shape(), transpose.op.order)) return std::nullopt;
  return b.reshape(transpose.input(0), transpose.type().shape);
}

}  // namespace

Rules transpose_rules() {
  return {TEMPER_RULE(merge_transposes), TEMPER_RULE(reshape_before_transpose),
          TEMPER_RULE(merge_transposes_across_reshape)};
}

Rules late_transpose_rules() { return {TEMPER_RULE(transpose_as_reshape)}; }

}  // namespace temper

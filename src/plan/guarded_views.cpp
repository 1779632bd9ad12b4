#include "plan/guarded_views.h"

#include "ir/dim_limits.h"
#include "ir/ops.h"
#include "ir/rebuild.h"

namespace temper {
namespace {

bool provably_stays_inside(const Reindex& view, const Shape& input) {
  std::vector<Dim> positions;
  for (const Dim& size : view.shape) positions.push_back(Dim::index(text("@p{}", positions.size()), size));
  const std::vector<Dim> index = view.index_at(positions);
  for (int axis = 0; axis < count_of(input); ++axis)
    if (!provably(less_equal(0, index[axis])) || !provably(less(index[axis], input[axis]))) return false;
  return true;
}

/// Zero if the slice is empty or inside its input. Nothing if it skips elements or runs backwards.
std::optional<Dim> overhang_of(const Slice& slice, const Shape& input) {
  Dim overhang;
  Dim has_elements = 1;
  for (int axis = 0; axis < count_of(input); ++axis) {
    if (slice.steps[axis] != 1) return std::nullopt;
    const Dim& start = slice.starts[axis];
    overhang += max(-start, 0) + max(start + slice.shape[axis] - input[axis], 0);
    has_elements = min(has_elements, slice.shape[axis]);
  }
  return min(overhang, 1) * has_elements;
}

/// Kernels read such a slice in place, which a fill value would prevent, and a check costs nothing in a run.
bool try_check_when_bound(Builder& b, const Op& op, const Shape& input) {
  const auto* slice = op.as<Slice>();
  if (slice == nullptr) return false;
  const std::optional<Dim> overhang = unless_too_large([&] { return overhang_of(*slice, input); });
  if (overhang) b.require({*overhang, "the engine is damaged: at these sizes, a slice reaches outside its tensor"});
  return overhang.has_value();
}

}  // namespace

Graph guard_views(const Graph& graph) {
  const auto guard = [](Builder& b, const Node& node, const Values& inputs) -> std::optional<Values> {
    if (node.op.is<Step>()) fail(Code::kDamagedEngine, "a portable graph cannot hold a step");
    if ((node.op.is<Slice>() || node.op.is<Reindex>()) && inputs.size() == 1) {
      const Reindex view = as_reindex(node.op, inputs[0].shape()).value();
      if (!provably_stays_inside(view, inputs[0].shape()) && !try_check_when_bound(b, node.op, inputs[0].shape()))
        return Values{b.add(view, {inputs[0], b.scalar(0, inputs[0].dtype())})};
    }
    return b.add_node(with_subgraphs(node.op, guard_views), inputs);
  };
  return rebuild(graph, guard, Folding::kOff);
}

}  // namespace temper

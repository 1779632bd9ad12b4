#include "plan/guarded_views.h"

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

}  // namespace

Graph guard_views(const Graph& graph) {
  const auto guard = [](Builder& b, const Node& node, const Values& inputs) -> std::optional<Values> {
    if ((node.op.is<Slice>() || node.op.is<Reindex>()) && inputs.size() == 1) {
      const Reindex view = as_reindex(node.op, inputs[0].shape()).value();
      if (!provably_stays_inside(view, inputs[0].shape()))
        return Values{b.add(view, {inputs[0], b.scalar(0, inputs[0].dtype())})};
    }
    return b.add_node(with_subgraphs(node.op, guard_views), inputs);
  };
  return rebuild(graph, guard, Folding::kOff);
}

}  // namespace temper

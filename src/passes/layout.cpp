#include "passes/layout.h"

#include <algorithm>
#include <set>

#include "ir/rebuild.h"
#include "passes/axis_orders.h"
#include "passes/patterns.h"

namespace temper {
namespace {

constexpr std::string_view kLayoutPass = "choose_layouts";

/// Whether the operator has a form for any order of axes that its inputs and result share.
bool works_in_any_order(const Graph& graph, const Node& node) {
  const Op& op = node.op;
  if (node.outputs.size() != 1 || graph.type(node.outputs[0]).rank() < 2) return false;
  if (op.is<Reindex>() || op.is<Gather>()) {
    return graph.type(node.inputs[0]).rank() == graph.type(node.outputs[0]).rank();
  }
  return is_elementwise(op) || op.is<Concat>() || op.is<Slice>() || op.is<Broadcast>() || op.is<Iota>() ||
         op.is<Reduce>() || op.is<Scan>() || op.is<Softmax>() || op.is<LayerNorm>() || op.is<RmsNorm>();
}

Reindex reordered(const Reindex& op, const Axes& order) {
  std::vector<Dim> positions;
  for (const int place : inverse_order(order)) positions.push_back(Reindex::position(place));
  return {permute(op.shape, order), permute(op.index_at(positions), order)};
}

/// Also puts the index operands in the new order of the axes that they index.
Gather reordered(const Gather& op, const Axes& order, Values& inputs) {
  const Axes places = inverse_order(order);
  Gather result{permute(op.shape, order), {}};
  Values sorted = {inputs[0]};
  for (const int axis : order) {
    const bool is_indexed = op.from[axis] == kIndexed;
    result.from.push_back(is_indexed ? kIndexed : places[op.from[axis]]);
    if (is_indexed) sorted.push_back(inputs[1 + std::count(op.from.begin(), op.from.begin() + axis, kIndexed)]);
  }
  inputs = sorted;
  return result;
}

/// The operator that gives the transposed result from the transposed inputs.
Op reordered(const Op& op, const Axes& order, Values& inputs) {
  if (const auto* reindex = op.as<Reindex>()) return reordered(*reindex, order);
  if (const auto* gather = op.as<Gather>()) return reordered(*gather, order, inputs);
  // In the others, an int is an axis, and a list of Dims has one for each axis.
  const Axes places = inverse_order(order);
  return op.with_fields([&](std::string_view /*name*/, FieldRef field) {
    if (auto* const* axis = std::get_if<int*>(&field)) **axis = places[**axis];
    if (auto* const* dims = std::get_if<Shape*>(&field)) **dims = permute(**dims, order);
    if (auto* const* axes = std::get_if<Axes*>(&field)) {
      **axes = permute(places, **axes);
      std::sort((*axes)->begin(), (*axes)->end());
    }
  });
}

double guessed_size(const Shape& shape) {
  constexpr int64_t kDynamicSize = 32;
  double size = 1;
  for (const Dim& dim : shape) size *= static_cast<double>(dim.constant().value_or(kDynamicSize));
  return size;
}

/// The group of whatever has to keep its order.
constexpr int kFixed = -1;

/// A tensor that goes from one group to another, transposed by `order` on the way.
struct Crossing {
  int from = kFixed;
  int to = kFixed;
  Axes order;
  const Shape* shape = nullptr;     ///< Before `order`.
  double cost = 0;                  ///< Of transposing it.
  std::optional<Shape> read_as;     ///< If it goes to a reshape.
  const Shape* shuffled = nullptr;  ///< If it is a reshape of a transpose, the shape between the two.
};

/// Whether the transpose that remains, with the crossing's one group in `order`, can move on past the reshape at its
/// other end: down, to be decided again in the next round, or up, to merge with another.
bool passes_reshape(const Crossing& crossing, const Axes& order) {
  if (crossing.read_as && crossing.from != kFixed) {
    const Axes remaining = permute(inverse_order(order), crossing.order);
    return order_after_reshape(permute(*crossing.shape, order), remaining, *crossing.read_as).has_value();
  }
  const Axes remaining = permute(crossing.order, order);
  return crossing.shuffled != nullptr &&
         order_after_reshape(permute(*crossing.shape, remaining), inverse_order(remaining), *crossing.shuffled);
}

class LayoutChoice {
 public:
  explicit LayoutChoice(const Graph& graph) : graph_(graph), group_(graph.nodes.size(), kFixed) {
    find_groups();
    find_crossings();
    orders_.resize(graph.nodes.size());
    // The first round looks only at what is decided, which carries an order forwards. The second looks at everything.
    for (int round = 0; round < 2; ++round) {
      for (int group = 0; group < count_of(group_); ++group) {
        if (group_[group] == group) orders_[group] = best_order(group);
      }
    }
  }

  /// Null if the node stays as it is.
  const Axes* new_order(NodeId node) const {
    const int group = group_[node];
    return group == kFixed || is_identity_order(orders_[group]) ? nullptr : &orders_[group];
  }

 private:
  int group_of(ValueId value) const {
    const NodeId producer = graph_.values[value].producer;
    return producer == kNoNode ? kFixed : group_[producer];
  }

  /// A group has the number of its first node.
  void find_groups() {
    const auto root = [&](int node) {
      while (group_[node] != node) node = group_[node] = group_[group_[node]];
      return node;
    };
    for (NodeId id = 0; id < count_of(graph_.nodes); ++id) {
      if (!works_in_any_order(graph_, graph_.nodes[id])) continue;
      group_[id] = id;
      for (const ValueId input : graph_.nodes[id].inputs) {
        if (group_of(input) == kFixed) continue;
        const int ours = root(id);
        const int theirs = root(group_of(input));
        group_[std::max(ours, theirs)] = std::min(ours, theirs);
      }
    }
    for (int& group : group_) group = group == kFixed ? kFixed : root(group);
  }

  const Shape* shuffled_shape(const Node* node) const {
    const Node* before = node != nullptr && node->op.is<Reshape>() ? graph_.producer(node->inputs[0]) : nullptr;
    return before != nullptr && before->op.is<Transpose>() ? &graph_.type(node->inputs[0]).shape : nullptr;
  }

  /// A group norm loses the reshape that flattens its groups once a transpose reaches that.
  std::optional<Shape> shape_read_by(const Node& node, const std::set<ValueId>& normalised) const {
    const auto* reshape = node.op.as<Reshape>();
    if (reshape == nullptr) return std::nullopt;
    if (!normalised.contains(node.outputs[0])) return reshape->shape;
    return shape_in_groups(graph_.type(node.inputs[0]).shape, reshape->shape).value_or(reshape->shape);
  }

  void find_crossings() {
    // Matmuls and attention read a transposed operand in place, more often than not.
    constexpr double kReadInPlace = 0.25;
    // Other things being equal, a transpose goes to a port, where it often fuses with a cast.
    constexpr double kAtPort = 0.9;
    // A transpose straight after a GEMM keeps the maps that follow out of its epilogue.
    constexpr double kAfterGemm = 1.5;
    crossings_.resize(graph_.nodes.size());
    std::set<ValueId> normalised;
    for (const Node& node : graph_.nodes)
      if (const auto* norm = node.op.as<LayerNorm>(); norm != nullptr && norm->axes == Axes{2})
        normalised.insert(node.inputs[0]);
    const auto add = [&](ValueId value, int to, double weight, const std::optional<Shape>& read_as = {}) {
      Axes order = axis_range(0, graph_.type(value).rank());
      const Node* source = graph_.producer(value);
      if (source != nullptr && source->op.is<Transpose>()) {
        order = source->op.as<Transpose>()->order;
        value = source->inputs[0];
        source = graph_.producer(value);
      }
      if (order.size() < 2 || group_of(value) == to || graph_.constant(value) != nullptr) return;
      weight *= source == nullptr ? kAtPort : (is_gemm(source->op) ? kAfterGemm : 1);
      const Shape& shape = graph_.type(value).shape;
      const Crossing crossing{group_of(value),       to, order, &shape, weight * guessed_size(shape), read_as,
                              shuffled_shape(source)};
      for (const int group : {crossing.from, crossing.to}) {
        if (group != kFixed) crossings_[group].push_back(crossing);
      }
    };
    for (NodeId id = 0; id < count_of(graph_.nodes); ++id) {
      const Node& node = graph_.nodes[id];
      if (node.op.is<Transpose>()) continue;
      const double weight = node.op.is<MatMul>() || node.op.is<Attention>() ? kReadInPlace : 1;
      for (const ValueId input : node.inputs) add(input, group_[id], weight, shape_read_by(node, normalised));
    }
    for (const Port& output : graph_.outputs) add(output.value, kFixed, kAtPort);
  }

  /// The order of `group` in which the crossing needs no transpose, if the other side has been decided.
  std::optional<Axes> wanted_order(const Crossing& crossing, int group) const {
    const int other = crossing.to == group ? crossing.from : crossing.to;
    const Axes theirs = other == kFixed ? axis_range(0, count_of(crossing.order)) : orders_[other];
    if (theirs.empty()) return std::nullopt;
    return permute(crossing.to == group ? inverse_order(crossing.order) : crossing.order, theirs);
  }

  double cost_of(const Axes& order, int group) const {
    // What remains of a transpose of axes of size 1 is a reshape, which still hides a pattern from later stages.
    constexpr double kReshapeShare = 1e-6;
    constexpr double kPassingShare = 0.05;
    double cost = 0;
    for (const Crossing& crossing : crossings_[group]) {
      const std::optional<Axes> wanted = wanted_order(crossing, group);
      if (!wanted || *wanted == order) continue;
      const Shape shape = crossing.to == group ? permute(*crossing.shape, crossing.order) : *crossing.shape;
      const bool is_reshape = keeps_memory_order(permute(shape, *wanted), permute(inverse_order(*wanted), order));
      const bool passes = passes_reshape(crossing, order);
      cost += crossing.cost * (is_reshape ? kReshapeShare : (passes ? kPassingShare : 1));
    }
    return cost;
  }

  /// Ties go to the first order, which is an input's, so transposes drift towards the outputs until they meet.
  Axes best_order(int group) const {
    constexpr std::size_t kMostCandidates = 8;
    std::vector<Axes> candidates;
    for (const Crossing& crossing : crossings_[group]) {
      const std::optional<Axes> wanted = wanted_order(crossing, group);
      if (wanted && candidates.size() < kMostCandidates &&
          std::count(candidates.begin(), candidates.end(), *wanted) == 0) {
        candidates.push_back(*wanted);
      }
    }
    Axes best;
    double least = 0;
    for (const Axes& candidate : candidates) {
      const double cost = cost_of(candidate, group);
      if (best.empty() || cost < least) {
        best = candidate;
        least = cost;
      }
    }
    return best;
  }

  const Graph& graph_;
  std::vector<int> group_;                        // For each node.
  std::vector<std::vector<Crossing>> crossings_;  // For each group.
  std::vector<Axes> orders_;                      // For each group; empty while undecided.
};

}  // namespace

Graph choose_layouts(Graph graph, RewriteGate& gate) {
  if (!gate.allows(kLayoutPass)) return graph;
  const LayoutChoice choice(graph);
  bool has_change = false;
  for (NodeId id = 0; id < count_of(graph.nodes); ++id) has_change |= choice.new_order(id) != nullptr;
  if (!has_change) return graph;
  gate.record(kLayoutPass);

  const auto reorder = [&](Builder& b, const Node& node, Values inputs) -> std::optional<Values> {
    const Axes* order = choice.new_order(id_of(graph, node));
    if (order == nullptr) return std::nullopt;
    for (Value& input : inputs) input = input.rank() == 0 ? input : b.transpose(input, *order);
    const Op op = reordered(node.op, *order, inputs);
    return Values{b.transpose(b.add(op, inputs), inverse_order(*order))};
  };
  return rebuild(graph, reorder, Folding::kOff);
}

}  // namespace temper

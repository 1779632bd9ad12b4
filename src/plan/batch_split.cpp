#include "plan/batch_split.h"

#include <algorithm>
#include <array>
#include <limits>

#include "analysis/axis_flow.h"
#include "ir/builder.h"
#include "ir/ops/paged_attention.h"
#include "plan/typical_sizes.h"

namespace temper {
namespace {

// Bytes of a layer for each thread: the most that stay in its cache, and the least for which waking it pays.
constexpr double kCacheBytes = 1 << 20;
constexpr double kLeastShareBytes = 128 << 10;
constexpr double kNever = -std::numeric_limits<double>::infinity();

/// The node's operator for a batch of one, if it treats the items along the first axis alike and apart.
std::optional<Op> for_one_item(const Graph& graph, const Node& node) {
  const Op& op = node.op;
  // A gather's shape names the whole batch. Attention is no layer of an image network.
  if (op.is<Gather>() || op.is<Attention>() || op.is<PagedAttention>()) return std::nullopt;
  if (const std::optional<AxisFlow> flow = axis_flow(graph, node))
    return (*flow)[0][0] == 0 ? std::optional(op) : std::nullopt;
  // A view of a constant may put it in one item's place alone.
  if (graph.constant(node.inputs[0]) != nullptr) return std::nullopt;
  if (const auto* reshape = op.as<Reshape>()) {
    Reshape one = *reshape;
    one.shape[0] = 1;
    return one;
  }
  std::optional<Reindex> one = as_reindex(op, graph.type(node.inputs[0]).shape);
  const auto moves_with_item = [](const Dim& index) {
    return index.depends_on(Reindex::position(0).as_symbol()->name);
  };
  if (!one || one->index[0] != Reindex::position(0) ||
      std::any_of(one->index.begin() + 1, one->index.end(), moves_with_item))
    return std::nullopt;
  one->shape[0] = 1;
  return *one;
}

class Splitter {
 public:
  Splitter(const Graph& graph, const Bindings& sizes, int threads, Dim batch)
      : graph_(graph),
        sizes_(sizes),
        threads_(threads),
        batch_(std::move(batch)),
        items_(static_cast<double>(batch_.evaluate(sizes))),
        last_use_(graph.values.size(), -1) {
    for (int i = 0; i < count_of(graph.nodes); ++i)
      for (const ValueId input : graph.nodes[i].inputs) last_use_[input] = i;
    for (const Port& output : graph.outputs) last_use_[output.value] = count_of(graph.nodes);
  }

  std::optional<Graph> run() {
    const std::vector<bool> is_split = choose();
    if (std::count(is_split.begin(), is_split.end(), true) == 0) return std::nullopt;
    renamed_.resize(graph_.values.size());
    for (const Port& input : graph_.inputs) renamed_[input.value] = b_.input(input.name, graph_.type(input.value));
    for (const ShapeCheck& check : graph_.checks) b_.require(check);
    for (int first = 0, end = 0; first < count_of(is_split); first = end) {
      while (end < count_of(is_split) && is_split[end] == is_split[first]) ++end;
      for (int i = first; i < end; ++i)
        if (!is_split[first] || graph_.nodes[i].op.is<Constant>()) copy(graph_.nodes[i]);
      if (is_split[first]) add_loop(first, end);
    }
    for (const Port& output : graph_.outputs) b_.output(output.name, renamed_[output.value]);
    return remove_dead_nodes(b_.finish());
  }

 private:
  /// Whether the value is a batch of items whose size is known.
  bool is_batch(ValueId value) const {
    const Shape& shape = graph_.type(value).shape;
    SymbolNames symbols;
    for (size_t axis = 1; axis < shape.size(); ++axis) add_symbols(shape[axis], symbols);
    return graph_.constant(value) == nullptr && shape.size() > 2 && shape[0] == batch_ && has_all(sizes_, symbols);
  }

  double bytes_of(ValueId value) const { return static_cast<double>(size_bytes(graph_.type(value)).evaluate(sizes_)); }

  bool is_same_for_all_items(const Node& node, int input) const {
    const Tensor* constant = graph_.constant(node.inputs[input]);
    if (constant == nullptr || node.op.is<Concat>()) return false;
    if (node.op.is<Conv>() || node.op.is<ConvTranspose>()) return input == 1;
    return constant->rank() == 0 || constant->shape()[0] == 1 || (node.op.is<MatMul>() && constant->rank() == 2);
  }

  /// The bytes that need not go to memory and back if the node takes an item at a time.
  double gain_of(const Node& node) const {
    if (node.op.is<Constant>()) return 0;
    if (node.outputs.size() != 1 || node.inputs.empty() || !is_batch(node.outputs[0]) ||
        !has_all(sizes_, mentioned_symbols(graph_, node)) || graph_.type(node.inputs[0]).rank() == 0 ||
        !for_one_item(graph_, node))
      return kNever;
    const bool has_weights = node.op.is<Conv>() || node.op.is<ConvTranspose>();
    double activations = bytes_of(node.outputs[0]);
    double weights = 0;
    for (int input = 0; input < count_of(node.inputs); ++input) {
      const bool is_shared = is_same_for_all_items(node, input);
      if (!is_shared && (!is_batch(node.inputs[input]) || (has_weights && input == 1))) return kNever;
      (is_shared ? weights : activations) += bytes_of(node.inputs[input]);
    }
    // Other nodes fuse with the layer before them, and gain nothing by themselves.
    if (!has_weights && !node.op.is<MatMul>() && !node.op.is<Pool>()) return 1;
    const bool pays = activations > threads_ * kCacheBytes && activations / items_ >= threads_ * kLeastShareBytes;
    return (pays ? activations : -items_ * threads_ * kLeastShareBytes) - (items_ - 1) * weights;
  }

  /// Before each node, and after the last: the bytes that entering or leaving a loop there would read and write.
  std::vector<double> crossing_costs() const {
    std::vector<double> costs(graph_.nodes.size() + 2);
    for (ValueId value = 0; value < count_of(graph_.values); ++value) {
      if (last_use_[value] < 0 || !is_batch(value)) continue;
      costs[graph_.values[value].producer + 1] += 2 * bytes_of(value);
      costs[last_use_[value] + 1] -= 2 * bytes_of(value);
    }
    double live = threads_ * kCacheBytes;
    for (double& cost : costs) cost = live += cost;
    return costs;
  }

  /// For each node, whether it is in a loop, such that the gains less the costs are the most.
  std::vector<bool> choose() const {
    const std::vector<double> costs = crossing_costs();
    const int count = count_of(graph_.nodes);
    std::vector<std::array<bool, 2>> crosses(count);  // By whether the node is inside.
    double outside = 0;
    double inside = kNever;
    for (int i = 0; i < count; ++i) {
      crosses[i] = {inside - costs[i] > outside, outside - costs[i] > inside};
      std::tie(outside, inside) = std::pair(std::max(outside, inside - costs[i]),
                                            std::max(inside, outside - costs[i]) + gain_of(graph_.nodes[i]));
    }
    std::vector<bool> is_split(count);
    bool is_inside = inside - costs[count] > outside;
    for (int i = count - 1; i >= 0; --i) {
      is_split[i] = is_inside;
      is_inside = is_inside != crosses[i][is_inside ? 1 : 0];
    }
    return is_split;
  }

  void copy(const Node& node) {
    Values inputs;
    for (const ValueId input : node.inputs) inputs.push_back(renamed_[input]);
    b_.set_layers(node.layers);
    const Values results = b_.add_node(node.op, inputs);
    for (size_t i = 0; i < results.size(); ++i) renamed_[node.outputs[i]] = results[i];
  }

  void add_loop(int first, int end) {
    Builder body(Folding::kOff);
    const Value item = body.input("item", {DType::kI64, {}});
    body.output("goes_on", body.scalar(1, DType::kBool));
    b_.set_layers(graph_.nodes[first].layers);
    Values operands = {b_.dim(batch_), b_.scalar(1, DType::kBool)};
    std::map<ValueId, Value> inner;
    const auto item_of = [&](ValueId value) {
      if (inner.contains(value)) return inner.at(value);
      if (const Tensor* constant = graph_.constant(value)) return inner[value] = body.constant(*constant);
      operands.push_back(renamed_[value]);
      const Value all = body.input(text("batch{}", operands.size()), graph_.type(value));
      return inner[value] = body.take(all, body.reshape(item, {1}), 0);
    };

    Loop loop;
    std::vector<ValueId> results;
    for (int i = first; i < end; ++i) {
      const Node& node = graph_.nodes[i];
      if (node.op.is<Constant>()) continue;
      body.set_layers(node.layers);
      Values inputs;
      for (const ValueId input : node.inputs) inputs.push_back(item_of(input));
      const ValueId result = node.outputs[0];
      inner[result] = body.add(for_one_item(graph_, node).value(), inputs);
      if (last_use_[result] < end) continue;
      body.output(text("result{}", results.size()), inner[result]);
      results.push_back(result);
      TensorType& stack = loop.results.emplace_back(graph_.type(result));
      stack.shape.insert(stack.shape.begin() + 1, 1);
    }
    loop.body = std::make_shared<const Graph>(body.finish());
    const Values stacks = b_.add_node(std::move(loop), operands);
    for (size_t i = 0; i < results.size(); ++i)
      renamed_[results[i]] = b_.reshape(stacks[i], graph_.type(results[i]).shape);
  }

  const Graph& graph_;
  const Bindings& sizes_;
  double threads_;
  Dim batch_;
  double items_;
  std::vector<int> last_use_;
  Builder b_{Folding::kOff};
  Values renamed_;
};

}  // namespace

std::optional<Graph> split_batch(const Graph& graph, const Bindings& sizes, int threads) {
  const auto conv =
      std::find_if(graph.nodes.begin(), graph.nodes.end(), [](const Node& node) { return node.op.is<Conv>(); });
  if (conv == graph.nodes.end() || !satisfies_checks(graph, sizes)) return std::nullopt;
  const Dim& batch = graph.type(conv->inputs[0]).dim(0);
  if (batch.substitute(sizes).constant().value_or(0) < 2) return std::nullopt;
  return Splitter(graph, sizes, threads, batch).run();
}

}  // namespace temper

#include "loop/step_body.h"

#include <map>
#include <set>

#include "ir/checks.h"
#include "ir/ops.h"
#include "ir/ops/paged_attention.h"
#include "loop/costs.h"
#include "loop/domain.h"
#include "loop/lower.h"
#include "support/interruption.h"
#include "support/tensors.h"

namespace temper::loop {
namespace {

class BodyMaker {
 public:
  BodyMaker(const Graph& graph, const Group& group, const std::vector<Sides>& harm)
      : graph_(graph), group_(group), harm_(harm) {}

  StepBody run() && {
    const Node& leader = graph_.nodes[group_.leader];
    credit(leader);
    std::vector<ValueId> operands;
    for (const InPlaceRead& read : group_.operands) {
      // A primitive takes the step's inputs as its operands, even if two are the same.
      ValueId value = is_lone_primitive(leader.op) ? new_input(read.base) : input(read.base);
      for (auto id = read.nodes.rbegin(); id != read.nodes.rend(); ++id) value = copy(graph_.nodes[*id], {value});
      operands.push_back(value);
    }
    check_rotated_keys(leader, operands);
    for (const NodeId id : group_.nodes) {
      const Node& node = graph_.nodes[id];
      const ValueId first = copy(node, id == group_.leader && !operands.empty() ? operands : inputs_of(node));
      for (int at = 0; at < count_of(node.outputs); ++at) computed_.emplace(node.outputs[at], first + at);
    }
    for (const ValueId output : group_.outputs) {
      const ValueId stored = rounded(computed_.at(output), *graph_.producer(output));
      body_.outputs.push_back({text("out{}", body_.outputs.size()), stored});
    }
    if (is_gemm(leader.op) && std::ranges::count(group_.outputs, leader.outputs[0]) == 0)
      rounded(computed_.at(leader.outputs[0]), leader);
    result_.graph = std::make_shared<const Graph>(std::move(body_));
    return std::move(result_);
  }

 private:
  std::vector<ValueId> inputs_of(const Node& node) {
    std::vector<ValueId> inputs;
    inputs.reserve(node.inputs.size());
    for (const ValueId value : node.inputs) {
      const Node* producer = graph_.producer(value);
      if (producer != nullptr && is_immediate(*producer) && !computed_.contains(value)) {
        computed_.emplace(value, copy(*producer, {}));
      }
      const auto found = computed_.find(value);
      inputs.push_back(found != computed_.end() ? found->second : input(value));
    }
    return inputs;
  }

  ValueId input(ValueId value) {
    const auto found = inputs_.find(value);
    return found != inputs_.end() ? found->second : inputs_.emplace(value, new_input(value)).first->second;
  }

  ValueId new_input(ValueId value) {
    result_.inputs.push_back(value);
    excess_.push_back(excess_of_loaded(graph_.type(value).dtype));
    return append_input(body_, text("in{}", body_.inputs.size()), graph_.type(value));
  }

  /// Gives the first result. Any others follow it.
  ValueId copy(const Node& node, std::vector<ValueId> inputs) {
    if (!node.op.is<Constant>()) credit(node);
    std::vector<Sides> operands;
    operands.reserve(inputs.size());
    for (const ValueId input : inputs) operands.push_back(excess_[input]);
    Types types;
    for (const ValueId output : node.outputs) {
      types.push_back(graph_.type(output));
      excess_.push_back(excess_of_computed(node.op, types.back().dtype, operands));
    }
    const std::vector<std::string> layers = is_check(node.op) ? node.layers : std::vector<std::string>();
    const ValueId result = append_node(body_, node.op, std::move(inputs), types, layers).outputs[0];
    const auto* map = node.op.as<Map>();
    if (map == nullptr || map->op != ScalarOp::kCast) return result;
    if (map->to != DType::kF16) return harm_[node.outputs[0]].any() ? with_deferred_check(result, node) : result;
    const ValueId checked = rounded(result, node);
    excess_[checked] = {};
    return checked;
  }

  /// `value`, which is the copy of `node`'s result, as it is rounded to its type.
  ValueId rounded(ValueId value, const Node& node) {
    const std::optional<Map> check = overflow_check(excess_[value] & harm_[node.outputs[0]]);
    if (!check || group_.kind == Group::Kind::kLone) return value;
    excess_.emplace_back();
    return append_node(body_, *check, {value}, {body_.type(value)}, node.layers).outputs[0];
  }

  /// Nothing reads the check. A paged attention's kernel reports it for the rows that it has rotated.
  void check_rotated_keys(const Node& node, const std::vector<ValueId>& operands) {
    const auto* paged = node.op.as<PagedAttention>();
    if (paged == nullptr || paged->rotary == Rotary::kNone || !harm_[node.outputs[1]].any()) return;
    const ValueId keys = operands[PagedAttention::kK];
    excess_.emplace_back();
    append_node(body_, Map{ScalarOp::kCheckOverflow}, {keys}, {body_.type(keys)}, node.layers);
  }

  /// `value` is the copy of `widening`'s result. Clamping makes an infinity a number, which then fails the check.
  ValueId with_deferred_check(ValueId value, const Node& widening) {
    const TensorType type = body_.type(value);
    const auto append = [&](Op op, std::vector<ValueId> inputs, const TensorType& result) {
      excess_.push_back(Sides::both());
      return append_node(body_, std::move(op), std::move(inputs), {result}).outputs[0];
    };
    for (const auto& [op, sign] : {std::pair{ScalarOp::kMax, -1}, {ScalarOp::kMin, 1}}) {
      const Tensor bound = tensor_of_doubles(type.dtype, Ints(type.shape.size(), 1), {sign * kBeyondF16});
      value = append(Map{op}, {value, append(Constant{bound}, {}, {type.dtype, Shape(type.shape.size(), 1)})}, type);
    }
    value = append(Map{ScalarOp::kCheckOverflow}, {value}, type);
    body_.nodes.back().layers = graph_.producer(widening.inputs[0])->layers;
    return value;
  }

  void credit(const Node& node) {
    for (const std::string& layer : node.layers) {
      if (credited_.insert(layer).second) result_.layers.push_back(layer);
    }
  }

  const Graph& graph_;
  const Group& group_;
  const std::vector<Sides>& harm_;
  Graph body_;
  std::vector<Sides> excess_;  // By value of the body.
  StepBody result_;
  std::map<ValueId, ValueId> inputs_;
  std::map<ValueId, ValueId> computed_;
  std::set<std::string_view> credited_;
};

}  // namespace

StepBody body_of(const Graph& graph, const Group& group, const std::vector<Sides>& harm) {
  return BodyMaker(graph, group, harm).run();
}

GraphRef copying_body(const TensorType& type) {
  Graph body;
  const ValueId input = append_input(body, "in0", type);
  body.outputs.push_back({"out0", append_node(body, Reshape{type.shape}, {input}, {type}).outputs[0]});
  return std::make_shared<const Graph>(std::move(body));
}

const Node& append_node(Graph& graph, Op op, std::vector<ValueId> inputs, const Types& results,
                        std::vector<std::string> layers) {
  poll_interruption();
  std::vector<ValueId> outputs;
  outputs.reserve(results.size());
  for (const TensorType& type : results) {
    outputs.push_back(count_of(graph.values));
    graph.values.push_back({type, count_of(graph.nodes)});
  }
  return graph.nodes.emplace_back(Node{std::move(op), std::move(inputs), std::move(outputs), std::move(layers)});
}

ValueId append_input(Graph& graph, std::string name, TensorType type) {
  graph.inputs.push_back({std::move(name), count_of(graph.values)});
  graph.values.push_back({std::move(type)});
  return graph.inputs.back().value;
}

}  // namespace temper::loop

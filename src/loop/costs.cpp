#include "loop/costs.h"

#include "ir/ops.h"
#include "loop/position.h"

namespace temper::loop {
namespace {

// The one large tensor that a value is computed from, or one of these.
constexpr ValueId kNoTensor = -1;
constexpr ValueId kManyTensors = -2;

bool is_cheap(ScalarOp op) {
  switch (op) {
    case ScalarOp::kNeg:
    case ScalarOp::kAbs:
    case ScalarOp::kFloor:
    case ScalarOp::kCeil:
    case ScalarOp::kRound:
    case ScalarOp::kAdd:
    case ScalarOp::kSub:
    case ScalarOp::kMul:
    case ScalarOp::kMax:
    case ScalarOp::kMin:
    case ScalarOp::kNot:
    case ScalarOp::kAnd:
    case ScalarOp::kOr:
    case ScalarOp::kXor:
    case ScalarOp::kShiftLeft:
    case ScalarOp::kShiftRight:
    case ScalarOp::kSelect:
    case ScalarOp::kCast:
    case ScalarOp::kBitcast:
      return true;
    default:
      return is_comparison(op) || is_check(op);
  }
}

ValueId source_of_map(const Graph& graph, const Node& node, const std::vector<ValueId>& sources) {
  const double count = typical_count(graph.type(node.outputs[0]).shape);
  ValueId source = kNoTensor;
  for (const ValueId input : node.inputs) {
    if (sources[input] == kNoTensor || typical_count(graph.type(input).shape) < count) continue;
    source = source == kNoTensor || source == sources[input] ? sources[input] : kManyTensors;
  }
  return source;
}

}  // namespace

bool is_immediate(const Node& node) {
  if (const auto* constant = node.op.as<Constant>()) return constant->value.element_count() == 1;
  return node.op.is<Iota>() || node.op.is<Dims>();
}

bool is_widening_cast(const Graph& graph, const Node& node) {
  const auto* map = node.op.as<Map>();
  return map != nullptr && map->op == ScalarOp::kCast &&
         dtype_size_bytes(map->to) > dtype_size_bytes(graph.type(node.inputs[0]).dtype);
}

bool is_dequantizing(const Graph& graph, const Node& node) {
  constexpr int kMostMaps = 2;  // For the zero point and the scale.
  const Node* at = &node;
  for (int maps = 0; maps < kMostMaps; ++maps) {
    if (!at->op.is<Map>() || at->inputs.size() != 2 || graph.constant(at->inputs[1]) == nullptr) return false;
    at = graph.producer(at->inputs[0]);
    if (at == nullptr) return false;
    if (is_widening_cast(graph, *at)) return dtype_size_bytes(graph.type(at->inputs[0]).dtype) == 1;
  }
  return false;
}

std::vector<bool> find_cheap_nodes(const Graph& graph, const std::vector<Membership>& members) {
  std::vector<ValueId> sources(graph.values.size());
  for (ValueId value = 0; value < count_of(sources); ++value) sources[value] = value;

  std::vector<bool> cheap(graph.nodes.size());
  for (NodeId id = 0; id < count_of(graph.nodes); ++id) {
    const Node& node = graph.nodes[id];
    ValueId source = kManyTensors;
    if (is_immediate(node)) {
      source = kNoTensor;
    } else if (is_movement(node) || node.op.is<Reindex>()) {
      source = sources[node.inputs[0]];
    } else if (node.op.is<Gather>()) {
      source = node.outputs[0];
    } else if (const auto* map = node.op.as<Map>(); map != nullptr && is_cheap(map->op)) {
      source = source_of_map(graph, node, sources);
    }
    cheap[id] = source != kManyTensors;
    if (cheap[id] && members[id].group == kNoGroup) sources[node.outputs[0]] = source;
  }
  return cheap;
}

}  // namespace temper::loop

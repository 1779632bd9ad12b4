#include "analysis/axis_flow.h"

#include <algorithm>
#include <span>

#include "ir/ops.h"
#include "ir/ops/dft.h"
#include "ir/ops/quantized_weights.h"
#include "ir/ops/recurrence.h"

namespace temper {
namespace {

/// The axes that an operator works along, if it carries every other axis of every operand to the same place.
std::optional<Axes> working_axes(const Op& op, int rank) {
  if (op.is<Map>() || op.is<Quantize>() || op.is<Dequantize>()) return Axes();
  if (const auto* concat = op.as<Concat>()) return Axes{concat->axis};
  if (const auto* reduce = op.as<Reduce>()) return reduce->axes;
  if (const auto* scan = op.as<Scan>()) return Axes{scan->axis};
  if (const auto* softmax = op.as<Softmax>()) return Axes{softmax->axis};
  if (const auto* norm = op.as<LayerNorm>()) return norm->axes;
  if (const auto* norm = op.as<RmsNorm>()) return norm->axes;
  if (op.is<Sort>() || op.is<DequantizeWeights>()) return Axes{rank - 1};
  if (op.is<Pool>()) return axis_range(1, rank - 1);
  if (op.is<Suppress>() || op.is<Dft>()) return Axes{1, 2};
  return std::nullopt;
}

void substitute_each(Shape& shape, const std::function<std::optional<Dim>(const Atom&)>& replacement) {
  for (Dim& size : shape) size = size.substitute(replacement);
}

Graph with_replaced_symbols(Graph graph, const std::function<std::optional<Dim>(const Atom&)>& replacement) {
  for (ValueInfo& value : graph.values) substitute_each(value.type.shape, replacement);
  for (Node& node : graph.nodes) {
    node.op = node.op.with_fields([&](std::string_view, FieldRef field) {
      if (auto** dim = std::get_if<Dim*>(&field)) **dim = (*dim)->substitute(replacement);
      if (auto** shape = std::get_if<Shape*>(&field)) substitute_each(**shape, replacement);
      if (auto** inner = std::get_if<GraphRef*>(&field))
        **inner = std::make_shared<const Graph>(with_replaced_symbols(***inner, replacement));
    });
  }
  return graph;
}

}  // namespace

std::optional<AxisFlow> axis_flow(const Graph& graph, const Node& node) {
  if (node.inputs.empty()) return std::nullopt;
  const Op& op = node.op;
  const int rank = graph.type(node.inputs[0]).rank();
  AxisFlow flow;
  for (const ValueId input : node.inputs) flow.push_back(axis_range(0, graph.type(input).rank()));

  if (const std::optional<Axes> mixed = working_axes(op, rank)) {
    for (Axes& axes : flow)
      for (const int axis : *mixed)
        if (axis < count_of(axes)) axes[axis] = kMixed;
  } else if (const auto* transpose = op.as<Transpose>()) {
    flow[0] = inverse_order(transpose->order);
  } else if (const auto* gather = op.as<Gather>()) {
    std::ranges::replace_copy(gather->from, flow[0].begin(), kIndexed, kMixed);
  } else if (op.is<MatMul>()) {
    flow[0].back() = flow[1].back() = kMixed;
    flow[1][flow[1].size() - 2] = rank - 1;
  } else if (op.is<QuantizedMatMul>()) {
    flow[0].back() = kMixed;
    for (Axes& weights : std::span(flow).subspan(1)) weights = {rank - 1, kMixed};
  } else if (op.is<Conv>() || op.is<ConvTranspose>()) {
    for (Axes& axes : flow) std::ranges::fill(axes, kMixed);
    flow[0][0] = 0;
  } else if (const auto* attention = op.as<Attention>()) {
    const int queries = attention->causal ? kMixed : 1;
    // With grouped-query attention the head axes differ in size, so the proofs do not treat them as carried.
    flow[0] = {0, queries, 2, kMixed};
    flow[1] = {0, kMixed, 2, kMixed};
    flow[2] = {0, kMixed, 2, 3};
    for (Axes& mask : std::span(flow).subspan(3))
      if (!mask.empty()) mask = {0, 2, queries, kMixed};
  } else if (op.is<Recurrence>()) {
    flow = {{kMixed, 1, kMixed}, {kMixed, kMixed}, {kMixed}, {1, kMixed}};
  } else {
    return std::nullopt;
  }
  return flow;
}

void prove_node(const Node& node, const std::function<void()>& prove) {
  try {
    prove();
  } catch (Obstacle& obstacle) {
    const std::string layer = node.layers.empty() ? "" : " of layer " + quote(node.layers[0]);
    obstacle.reason = text("the {}{}: {}", node.op.name(), layer, obstacle.reason);
    throw;
  }
}

std::optional<std::string> obstacle_to(const std::function<void()>& prove) {
  try {
    prove();
    return std::nullopt;
  } catch (const Obstacle& obstacle) {
    return obstacle.reason;
  } catch (const Error& error) {  // A size expression grew too large.
    if (error.code() == Code::kInternal) throw;
    return error.what();
  }
}

Graph assume_not_empty(const Graph& graph, std::map<std::string, Dim> replaced) {
  for (const TensorType& type : graph.input_types())
    for (const Dim& size : type.shape)
      if (const Atom* symbol = size.as_symbol(); symbol != nullptr && symbol->bounds.min < 1)
        replaced.emplace(symbol->name, Dim::symbol(symbol->name, {1, symbol->bounds.max}));
  return with_replaced_symbols(graph, [&](const Atom& symbol) {
    const auto found = replaced.find(symbol.name);
    return found == replaced.end() ? std::nullopt : std::optional(found->second);
  });
}

std::optional<Dim> exact_quotient(const Dim& a, const Dim& b) {
  const Dim quotient = floor_div(a, b);
  return b != 0 && quotient * b == a ? std::optional(quotient) : std::nullopt;
}

Dim count_before(const Shape& shape, int axis) { return element_count({shape.begin(), shape.begin() + axis}); }

Axes axes_with(const Shape& shape, std::string_view symbol) {
  Axes axes = axis_range(0, count_of(shape));
  std::erase_if(axes, [&](int axis) { return !shape[axis].depends_on(symbol); });
  return axes;
}

bool has_field_with(const Op& op, std::string_view symbol) {
  bool found = false;
  op.read_fields([&](std::string_view, FieldRef field) {
    if (auto* const* dim = std::get_if<Dim*>(&field)) found |= (*dim)->depends_on(symbol);
    if (auto* const* dims = std::get_if<Shape*>(&field)) found |= !axes_with(**dims, symbol).empty();
  });
  return found;
}

}  // namespace temper

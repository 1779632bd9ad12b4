#include "loop/domain.h"

#include "ir/dim_limits.h"

#include <algorithm>

#include "ir/ops.h"
#include "ir/ops/quantized_weights.h"

namespace temper::loop {
namespace {

// Whether each size of the operand is 1 or the result's, and none is only known to be one of those at run time.
bool is_plain_broadcast(const Shape& operand, const Shape& result) {
  for (int axis = 0; axis < count_of(operand); ++axis) {
    if (operand[axis] != 1 && operand[axis] != result[axis]) return false;
  }
  return true;
}

}  // namespace

bool is_gemm(const Op& op) {
  return op.is<MatMul>() || op.is<QuantizedMatMul>() || op.is<Conv>() || op.is<ConvTranspose>();
}

Domain::Domain(Shape shape, Axes reduced)
    : shape_(std::move(shape)),
      reduced_(std::move(reduced)),
      point_(position_in(shape_, variables_over(shape_, kVariableStem))) {}

Domain Domain::of_anchor(const Graph& graph, const Node& anchor) {
  if (const auto* reduce = anchor.op.as<Reduce>()) {
    Domain domain(graph.type(anchor.inputs[0]).shape, reduce->axes);
    TEMPER_CHECK(domain.try_place(graph, anchor));
    return domain;
  }
  Domain domain(graph.type(anchor.outputs[0]).shape);
  domain.placements_.emplace(anchor.outputs[0], Placement{domain.point_});
  return domain;
}

Shape Domain::parallel_shape() const {
  Shape shape = shape_;
  for (const int axis : reduced_) shape[axis] = 1;
  return shape;
}

const Placement* Domain::find(ValueId value) const {
  const auto found = placements_.find(value);
  return found == placements_.end() ? nullptr : &found->second;
}

bool Domain::try_place(const Graph& graph, const Node& node) {
  std::optional<Placement> placement = unless_too_large([&] { return placement_of(graph, node); });
  if (!placement) return false;
  placements_.emplace(node.outputs[0], std::move(*placement));
  return true;
}

std::optional<Placement> Domain::placement_of(const Graph& graph, const Node& node) const {
  if (node.op.is<Reduce>()) return after_reduce(graph, node);
  if (node.op.is<Map>()) return after_map(graph, node);

  const Placement* source = node.inputs.empty() ? nullptr : find(node.inputs[0]);
  if (source == nullptr || is_intricate(source->position)) return std::nullopt;
  const Shape& from = graph.type(node.inputs[0]).shape;
  const Shape& to = graph.type(node.outputs[0]).shape;
  if (node.op.is<Reshape>()) return Placement{reshaped(source->position, from, to), source->is_inner};
  if (node.op.is<Broadcast>()) return spread(*source, from, to);
  if (const auto* transpose = node.op.as<Transpose>()) {
    return Placement{position_in(to, permute(source->position.coordinates, transpose->order)), source->is_inner};
  }
  return std::nullopt;
}

std::optional<Placement> Domain::after_map(const Graph& graph, const Node& node) const {
  const Shape& shape = graph.type(node.outputs[0]).shape;
  std::optional<Placement> result;
  for (const ValueId input : node.inputs) {
    const Placement* operand = find(input);
    if (operand == nullptr || (result && !operand->is_inner)) continue;
    result = spread(*operand, graph.type(input).shape, shape);
    if (!result) return std::nullopt;
  }
  if (!result) return std::nullopt;

  for (const ValueId input : node.inputs) {
    const Placement* operand = find(input);
    if (operand == nullptr) continue;
    const Position needed = unbroadcast(result->position, shape, graph.type(input).shape);
    const bool agrees =
        needed.offset == operand->position.offset || needed.coordinates == operand->position.coordinates;
    if (!agrees) return std::nullopt;
  }
  return result;
}

std::optional<Placement> Domain::after_reduce(const Graph& graph, const Node& node) const {
  const Axes& axes = node.op.as<Reduce>()->axes;
  const Shape& from = graph.type(node.inputs[0]).shape;
  const Placement* source = find(node.inputs[0]);
  const bool covers_loops = source == nullptr ? from == shape_ && axes == reduced_ : source->is_inner;
  if (!covers_loops || element_count(permute(from, axes)) != element_count(reduced_shape())) return std::nullopt;

  std::vector<Dim> coordinates = (source == nullptr ? point_ : source->position).coordinates;
  for (const int axis : axes) coordinates[axis] = 0;
  if (std::any_of(coordinates.begin(), coordinates.end(), [&](const Dim& at) { return varies_inside(at); })) {
    return std::nullopt;
  }
  return Placement{position_in(graph.type(node.outputs[0]).shape, std::move(coordinates))};
}

// The placement of a broadcast. Only the result of a reduction can grow, and only over the reduced axes.
std::optional<Placement> Domain::spread(const Placement& placement, const Shape& from, const Shape& to) const {
  if (from == to) return placement;
  if (!is_plain_broadcast(from, to)) return std::nullopt;

  Axes grown;
  for (int axis = 0; axis < count_of(to); ++axis) {
    if (to[axis] != 1 && (from.empty() || from[axis] == 1)) grown.push_back(axis);
  }
  if (grown.empty()) return Placement{reshaped(placement.position, from, to), placement.is_inner};
  const Shape inside = reduced_shape();
  if (placement.is_inner || element_count(permute(to, grown)) != element_count(inside)) return std::nullopt;

  const Position within =
      reshaped(position_in(inside, permute(point_.coordinates, reduced_)), inside, permute(to, grown));
  std::vector<Dim> coordinates = placement.position.coordinates;
  coordinates.resize(to.size());
  for (int i = 0; i < count_of(grown); ++i) coordinates[grown[i]] = within.coordinates[i];
  return Placement{position_in(to, std::move(coordinates)), true};
}

bool Domain::varies_inside(const Dim& coordinate) const {
  return std::any_of(reduced_.begin(), reduced_.end(), [&](int axis) {
    const Atom* variable = point_.coordinates[axis].as_symbol();
    return variable != nullptr && coordinate.depends_on(variable->name);
  });
}

}  // namespace temper::loop

#include "analysis/closed_forms.h"

#include <algorithm>

#include "ir/folding.h"
#include "ir/ops.h"
#include "support/tensors.h"

namespace temper {
namespace {

// Larger constants may be weights that a loaded engine no longer holds in place.
constexpr int64_t kLargestReadConstant = 2048;

/// The form of elements that go up in even steps along each axis, as a folded iota does.
std::optional<Dim> affine_form(const Ints& shape, const std::vector<Dim>& elements) {
  if (elements.empty()) return std::nullopt;
  const Ints strides = dense_strides(shape);
  std::vector<Dim> steps;
  for (size_t axis = 0; axis < shape.size(); ++axis)
    steps.push_back(shape[axis] > 1 ? elements[strides[axis]] - elements[0] : 0);
  const auto value_at = [&](const auto& position) {
    Dim value = elements[0];
    for (size_t axis = 0; axis < shape.size(); ++axis) value += steps[axis] * position(axis);
    return value;
  };
  for (int64_t i = 0; i < std::ssize(elements); ++i)
    if (value_at([&](size_t axis) { return i / strides[axis] % shape[axis]; }) != elements[i]) return std::nullopt;
  const std::vector<Dim> positions = positions_in(to_shape(shape));
  return value_at([&](size_t axis) { return positions[axis]; });
}

std::optional<Dim> mapped_form(const Map& map, DType result, const std::vector<Dim>& x) {
  return is_check(map.op) ? x[0] : map_dims(map, result, x);
}

Dim reshaped_form(const Dim& form, const Shape& from, const Shape& to) {
  const std::vector<Dim> positions = positions_in(to);
  Dim flat = 0;
  for (size_t axis = 0; axis < to.size(); ++axis) flat = flat * to[axis] + positions[axis];
  std::vector<Dim> source = dense_strides(from);
  for (size_t axis = 0; axis < from.size(); ++axis) source[axis] = floor_mod(floor_div(flat, source[axis]), from[axis]);
  return form_at(form, source);
}

std::optional<Dim> closed_form(const Graph& graph, const Node& node, const std::vector<Dim>& operands) {
  const TensorType& result = graph.type(node.outputs[0]);
  if (const auto* constant = node.op.as<Constant>()) {
    if (constant->value.element_count() > kLargestReadConstant) return std::nullopt;
    return affine_form(constant->value.shape(), to_shape(to_ints(constant->value)));
  }
  if (const auto* dims = node.op.as<Dims>()) return affine_form(dims->shape, dims->values);
  if (const auto* iota = node.op.as<Iota>()) return positions_in(iota->shape)[iota->axis];
  if (const auto* map = node.op.as<Map>()) return mapped_form(*map, result.dtype, operands);
  if (operands.size() != 1) return std::nullopt;
  const Shape& input = graph.type(node.inputs[0]).shape;
  if (node.op.is<Reshape>()) return reshaped_form(operands[0], input, result.shape);
  const std::optional<Reindex> view = as_reindex(node.op, input);
  if (!view) return std::nullopt;
  return form_at(operands[0], view->index_at(positions_in(result.shape)));
}

}  // namespace

ClosedForms find_closed_forms(const Graph& graph) {
  ClosedForms forms(graph.values.size());
  for (const Node& node : graph.nodes) {
    if (node.outputs.size() != 1) continue;
    const DType dtype = graph.type(node.outputs[0]).dtype;
    if (dtype != DType::kI64 && dtype != DType::kI32 && dtype != DType::kBool) continue;
    std::vector<Dim> operands;
    for (const ValueId input : node.inputs)
      if (forms[input]) operands.push_back(*forms[input]);
    if (operands.size() != node.inputs.size()) continue;
    try {
      const std::optional<Dim> form = closed_form(graph, node, operands);
      // A closed form does not wrap around, so it must fit its type. An unbounded value comes from a size, and no real
      // size is that large.
      const auto fits = [&](int64_t bound) {
        return bound == Interval::kLowest || bound == Interval::kHighest || bound == static_cast<std::int32_t>(bound);
      };
      if (form && (dtype != DType::kI32 || (fits(form->bounds().min) && fits(form->bounds().max))))
        forms[node.outputs[0]] = form;
    } catch (const Error& error) {  // It overflows, or is too long to be of use.
      if (error.code() == Code::kInternal) throw;
    }
  }
  return forms;
}

std::vector<Dim> positions_in(const Shape& shape) {
  std::vector<Dim> positions;
  for (int axis = 0; axis < count_of(shape); ++axis)
    positions.push_back(shape[axis] == 1 ? 0 : Dim::index(Reindex::position(axis).as_symbol()->name, shape[axis]));
  return positions;
}

Dim form_at(const Dim& form, const std::vector<Dim>& positions) {
  return Reindex{.index = {form}}.index_at(positions)[0];
}

}  // namespace temper

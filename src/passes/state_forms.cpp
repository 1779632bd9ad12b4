#include "passes/state_forms.h"

#include <algorithm>
#include <utility>

#include "ir/ops.h"
#include "passes/state_sizes.h"
#include "support/tensors.h"

namespace temper {
namespace {

/// Some value is `transpose(source, order)`, perhaps in another precision.
struct Trail {
  ValueId source;
  Axes order;
  int cast_count = 0;
};

/// A transpose that moves only axes of size 1 has become a reshape by now.
std::optional<Axes> transposition_of(const Graph& graph, const Node& node) {
  if (const auto* transpose = node.op.as<Transpose>()) return transpose->order;
  if (!node.op.is<Reshape>()) return std::nullopt;
  const Shape& from = graph.type(node.inputs[0]).shape;
  const Shape& to = graph.type(node.outputs[0]).shape;
  if (from.size() != to.size()) return std::nullopt;
  Axes long_ones = long_axes(from);
  Axes others = axis_range(0, count_of(from));
  std::erase_if(others, [&](int axis) { return from[axis] != 1; });
  Axes order;
  for (const Dim& size : to) {
    Axes& left = size == 1 ? others : long_ones;
    if (left.empty() || from[left.front()] != size) return std::nullopt;
    order.push_back(left.front());
    left.erase(left.begin());
  }
  return order;
}

Trail trace(const Graph& graph, ValueId value, int cast_count = 0) {
  Trail trail{value, axis_range(0, graph.type(value).rank()), cast_count};
  while (const Node* node = graph.producer(trail.source)) {
    if (const std::optional<Axes> order = transposition_of(graph, *node)) {
      trail.order = permute(*order, trail.order);
    } else if (is_float_cast(graph, *node) && trail.cast_count == 0) {
      ++trail.cast_count;
    } else {
      break;
    }
    trail.source = node->inputs[0];
  }
  return trail;
}

/// The value that has the same elements in the same order. `cast_count` goes on from that of a trail.
ValueId without_reshapes(const Graph& graph, ValueId value, int& cast_count) {
  while (const Node* node = graph.producer(value)) {
    if (is_float_cast(graph, *node) && cast_count == 0) {
      ++cast_count;
    } else if (!node->op.is<Reshape>()) {
      break;
    }
    value = node->inputs[0];
  }
  return value;
}

/// The order in memory of the model's axes that have any.
Axes order_in_memory(Axes order, const Shape& model_shape) {
  std::erase_if(order, [&](int axis) { return model_shape[axis] == 1; });
  return order;
}

/// The axis, if the node only puts zeros after the end of one.
std::optional<int> zero_padded_axis(const Graph& graph, const Node& node) {
  const auto* pad = node.op.as<Reindex>();
  const Tensor* fill = pad != nullptr && node.inputs.size() == 2 ? graph.constant(node.inputs[1]) : nullptr;
  if (fill == nullptr || to_doubles(*fill)[0] != 0 || pad->index.size() != pad->shape.size()) return std::nullopt;
  const Shape& old = graph.type(node.inputs[0]).shape;
  std::optional<int> padded;
  for (int axis = 0; axis < count_of(old); ++axis) {
    const bool is_longer = pad->shape[axis] != old[axis];
    if (pad->index[axis] != Reindex::position(axis) && (pad->shape[axis] != 1 || pad->index[axis] != 0))
      return std::nullopt;
    if (is_longer && (padded || !provably(less_equal(old[axis], pad->shape[axis])))) return std::nullopt;
    if (is_longer) padded = axis;
  }
  return padded;
}

class FormFinder {
 public:
  FormFinder(const Graph& graph, const FormLimits& limits)
      : graph_(graph), limits_(limits), users_(users(graph)), input_symbols_(symbols_of_inputs(graph)) {}

  StateForm find(const Port& input, const Port& output) {
    StateForm form{&input, &output};
    const bool is_found = !limits_.plain_inputs.contains(input.name) && graph_.type(input.value).rank() > 0 &&
                          (is_only_read(form) || grows(form) || is_scattered_into(form));
    // Two states may be made by one node, but only one of them can be its memory.
    const auto claim = [&](const Node* node) { return node == nullptr || claimed_.insert(node).second; };
    return is_found && claim(form.extension) && claim(form.scatter) ? form : StateForm{&input, &output};
  }

 private:
  bool is_only_read(StateForm& form) const {
    if (form.output->value != form.input->value) return false;
    form.kind = StateSlot::Kind::kInPlace;
    form.type = graph_.type(form.input->value);
    form.order = axis_range(0, form.type.rank());
    std::set<DType> read_as;
    add_types_read(form.input->value, read_as);
    if (read_as.size() == 1 && is_narrow_float(*read_as.begin()) && form.type.dtype == DType::kF32)
      form.type.dtype = *read_as.begin();
    return true;
  }

  void add_types_read(ValueId value, std::set<DType>& dtypes) const {
    for (const NodeId id : users_[value]) {
      const Node& user = graph_.nodes[id];
      const bool is_output = std::ranges::count(graph_.outputs, user.outputs[0], &Port::value) > 0;
      if ((user.op.is<Transpose>() || user.op.is<Reshape>()) && !is_output) {
        add_types_read(user.outputs[0], dtypes);
      } else {
        dtypes.insert(graph_.type(is_float_cast(graph_, user) ? user.outputs[0] : value).dtype);
      }
    }
    if (graph_.producer(value) == nullptr && std::ranges::count(graph_.outputs, value, &Port::value) > 1)
      dtypes.insert(graph_.type(value).dtype);
  }

  bool can_log(const Node& scatter) const {
    const auto is_known = [&](const Dim& size) { return mentions_only(size, input_symbols_); };
    return limits_.allows_undo_logs && graph_.type(scatter.inputs[0]).rank() > 0 &&
           std::ranges::all_of(graph_.type(scatter.inputs[1]).shape, is_known);
  }

  /// The capacity is chosen before a run, so data may decide the length only under a bound.
  bool is_foreseeable(const Dim& length) const {
    const Dim rest = length.substitute([&](const Atom& symbol) {
      return input_symbols_.contains(symbol.name) ? std::optional<Dim>(std::max<int64_t>(symbol.bounds.min, 1))
                                                  : std::nullopt;
    });
    return rest.bounds().max < INT32_MAX;
  }

  bool grows(StateForm& form) const {
    const Trail after = trace(graph_, form.output->value);
    const Node* node = graph_.producer(after.source);
    if (node == nullptr) return false;
    const Node* scatter = node->op.is<Scatter>() && can_log(*node) ? node : nullptr;
    const DType dtype = graph_.type(after.source).dtype;
    int cast_count = 0;
    if (scatter != nullptr) {
      node = graph_.producer(scatter->inputs[0]);
      if (node != nullptr && is_float_cast(graph_, *node)) {
        cast_count = 1;
        node = graph_.producer(node->inputs[0]);
      }
    }
    if (node == nullptr) return false;
    const auto* concat = node->inputs.size() > 1 ? node->op.as<Concat>() : nullptr;
    const std::optional<int> axis = scatter != nullptr  ? zero_padded_axis(graph_, *node)
                                    : concat != nullptr ? std::optional(concat->axis)
                                                        : std::nullopt;
    if (!axis) return false;
    const Trail before = trace(graph_, node->inputs[0], cast_count);
    if (before.source != form.input->value) return false;
    const Shape& shape = graph_.type(form.input->value).shape;
    const Dim& length = shape[before.order[*axis]];
    if (order_in_memory(before.order, shape) != order_in_memory(inverse_order(after.order), shape) ||
        length.as_symbol() == nullptr || std::ranges::count(shape, length) > 1 ||
        !is_foreseeable(graph_.type(node->outputs[0]).dim(*axis)))
      return false;
    const TensorType type{dtype, graph_.type(node->inputs[0]).shape};
    form = {form.input, form.output, StateSlot::Kind::kCache, node, scatter, type, before.order, *axis};
    return true;
  }

  // The scatter may see the state in any shape, as when its rows are numbered across the batch.
  bool is_scattered_into(StateForm& form) const {
    Trail after = trace(graph_, form.output->value);
    const Node* scatter = graph_.producer(without_reshapes(graph_, after.source, after.cast_count));
    if (scatter == nullptr || !scatter->op.is<Scatter>() || !can_log(*scatter)) return false;
    int cast_count = 0;
    const ValueId data = without_reshapes(graph_, scatter->inputs[0], cast_count);
    const Trail before = trace(graph_, data, cast_count);
    const Shape& shape = graph_.type(form.input->value).shape;
    if (before.source != form.input->value || graph_.type(form.output->value).shape != shape ||
        order_in_memory(before.order, shape) != order_in_memory(inverse_order(after.order), shape))
      return false;
    const TensorType type{graph_.type(scatter->inputs[0]).dtype, permute(shape, before.order)};
    form = {form.input, form.output, StateSlot::Kind::kInPlace, nullptr, scatter, type, before.order};
    return true;
  }

  const Graph& graph_;
  const FormLimits& limits_;
  std::vector<std::vector<NodeId>> users_;
  SymbolNames input_symbols_;
  std::set<const Node*> claimed_;
};

}  // namespace

std::vector<StateForm> find_state_forms(const Graph& graph, const StateNames& names, const FormLimits& limits) {
  FormFinder finder(graph, limits);
  std::vector<StateForm> forms;
  for (const Port& input : graph.inputs) {
    const auto feeds = [&](const Port& port) { return names.contains(port.name) && names.at(port.name) == input.name; };
    if (const auto output = std::ranges::find_if(graph.outputs, feeds); output != graph.outputs.end())
      forms.push_back(finder.find(input, *output));
  }
  return forms;
}

bool is_float_cast(const Graph& graph, const Node& node) {
  const auto* map = node.op.as<Map>();
  return map != nullptr && map->op == ScalarOp::kCast && is_float(map->to) &&
         is_float(graph.type(node.inputs[0]).dtype);
}

Axes long_axes(const Shape& shape) {
  Axes axes = axis_range(0, count_of(shape));
  std::erase_if(axes, [&](int axis) { return shape[axis] == 1; });
  return axes;
}

}  // namespace temper

// The proof for padding: an abstract interpretation that follows the padded positions through the graph.
#include <algorithm>
#include <array>

#include "analysis/axis_flow.h"
#include "analysis/closed_forms.h"
#include "analysis/independence.h"
#include "ir/ops.h"
#include "ir/ops/plugin_call.h"
#include "ir/ops/recurrence.h"
#include "ir/ops/run_count.h"
#include "support/tensors.h"

namespace temper {
namespace {

/// Where a value of the padded run holds that of the unpadded one. An axis whose size grows with the length is cut into
/// `blocks` equal parts, each of which starts with the true elements and ends with padding.
struct Padding {
  std::vector<Dim> blocks;  ///< For each axis. It is more than 1 where a reshape has merged others in front.
  bool is_zero = false;     ///< Whether the padded positions are known to hold zeros.
};

[[noreturn]] void throw_reads_padding() { throw Obstacle{"it may read the padded positions"}; }

/// Whether the size never shrinks as the symbol grows.
bool is_monotonic(const Dim& size, std::string_view symbol) {
  const auto is_monotonic_factor = [&](const AtomRef& factor) {
    const std::vector<Dim>& operands = factor->operands;
    if (!Dim::from_atom(factor).depends_on(symbol)) return true;
    if (factor->kind == Atom::Kind::kMod || factor->kind == Atom::Kind::kBroadcast) return false;
    if (factor->kind == Atom::Kind::kFloorDiv && (operands[1].depends_on(symbol) || operands[1].bounds().min < 1))
      return false;
    return std::ranges::all_of(operands, [&](const Dim& operand) { return is_monotonic(operand, symbol); });
  };
  const auto is_not_negative = [](const AtomRef& factor) { return factor->bounds.min >= 0; };
  return std::ranges::all_of(size.terms(), [&](const Term& term) {
    return !Dim::from_terms({term}, 0).depends_on(symbol) ||
           (term.coefficient > 0 && std::ranges::all_of(term.factors, is_monotonic_factor) &&
            (term.factors.size() == 1 || std::ranges::all_of(term.factors, is_not_negative)));
  });
}

class PaddingProof {
 public:
  PaddingProof(const Graph& graph, std::string length)
      : graph_(graph), length_(std::move(length)), facts_(graph.values.size()) {}

  void run() {
    for (const Port& input : graph_.inputs) define(input.value, at_the_end(input.value, true));
    for (const Node& node : graph_.nodes) prove_node(node, [&] { visit(node); });
    for (const Port& output : graph_.outputs)
      if (!is_at_the_end(output.value))
        throw Obstacle{text("output {} has padded positions between the others", quote(output.name))};
  }

 private:
  const Shape& shape_of(ValueId value) const { return graph_.type(value).shape; }
  bool grows(const Dim& size) const { return size.depends_on(length_); }
  Axes growing_axes(ValueId value) const { return axes_with(shape_of(value), length_); }

  Padding at_the_end(ValueId value, bool is_zero = false) const {
    return {std::vector<Dim>(shape_of(value).size(), 1), is_zero};
  }
  bool is_at_the_end(ValueId value) const { return facts_[value].blocks == at_the_end(value).blocks; }

  void define(ValueId value, Padding padding) {
    for (const Dim& size : shape_of(value))
      if (!is_monotonic(size, length_)) throw Obstacle{text("the size {} may shrink as the length grows", size)};
    facts_[value] = std::move(padding);
  }

  bool is_zero_scalar(ValueId value) const {
    const Tensor* constant = graph_.constant(value);
    return constant != nullptr && constant->element_count() == 1 && to_doubles(*constant)[0] == 0;
  }

  /// Whether padding stays zero. Zero times infinity is NaN, so every operand's padding must be zero.
  bool keeps_zeros(const Node& node) const {
    if (node.op.is<Transpose>()) return facts_[node.inputs[0]].is_zero;
    const auto* map = node.op.as<Map>();
    using enum ScalarOp;
    constexpr std::array kZeroAtZero = {kNeg, kAbs, kSqrt, kTanh, kGelu, kAdd, kSub, kMul, kMax, kMin, kCast};
    return map != nullptr && std::ranges::count(kZeroAtZero, map->op) > 0 &&
           std::ranges::all_of(node.inputs, [&](ValueId input) {
             return is_zero_scalar(input) ||
                    (facts_[input].is_zero && growing_axes(input) == growing_axes(node.outputs[0]));
           });
  }

  /// Whether an operator that works along a growing axis of an operand still gives the same values at the unpadded
  /// positions.
  bool ignores_padding(const Node& node, size_t operand, int axis) const {
    const Op& op = node.op;
    const Padding& padding = facts_[node.inputs[operand]];
    if (const auto* reduce = op.as<Reduce>()) return reduce->combine == Combine::kSum && padding.is_zero;
    if (padding.blocks[axis] != 1) return false;
    if (op.is<Scan>()) return true;
    if (op.is<Recurrence>()) return operand == 0 && axis == 0;
    if (op.is<Concat>()) return operand + 1 == node.inputs.size();
    if (op.is<MatMul>()) return padding.is_zero && shape_of(node.inputs[0]).back() == shape_of(node.inputs[1]).back();
    // A window may reach past the unpadded positions only where the operator itself would pad.
    const auto stays_inside = [&](const Window& window) {
      return provably(less_equal(window.pads_after[axis - 1], 0));
    };
    if (const auto* pool = op.as<Pool>()) return stays_inside(pool->window);
    const auto* conv = op.as<Conv>();
    return conv != nullptr && operand == 0 && axis <= conv->window.rank() &&
           (padding.is_zero || stays_inside(conv->window));
  }

  Padding carried(const Node& node, const AxisFlow& flow) const {
    if (!node.op.is<Gather>() && has_field_with(node.op, length_)) throw Obstacle{"it depends on the length"};
    const Shape& shape = shape_of(node.outputs[0]);
    std::vector<std::optional<Dim>> blocks(shape.size());
    for (size_t operand = 0; operand < flow.size(); ++operand) {
      const ValueId input = node.inputs[operand];
      for (int axis = 0; axis < count_of(flow[operand]); ++axis) {
        const int target = flow[operand][axis];
        const Dim& size = shape_of(input)[axis];
        if (target == kMixed) {
          if (grows(size) && !ignores_padding(node, operand, axis)) throw_reads_padding();
        } else if (size != 1 && (grows(size) || grows(shape[target]))) {
          const Dim& count = facts_[input].blocks[axis];
          if (size != shape[target] || blocks[target].value_or(count) != count) throw_reads_padding();
          blocks[target] = count;
        }
      }
    }
    Padding result{.is_zero = keeps_zeros(node)};
    for (const std::optional<Dim>& count : blocks) result.blocks.push_back(count.value_or(1));
    return result;
  }

  /// The elements keep their order, so each growing axis has as many blocks in the whole tensor as before.
  Padding reshaped(ValueId input, ValueId output) const {
    const Axes from = growing_axes(input);
    const Axes to = growing_axes(output);
    if (from.size() != to.size()) throw_reads_padding();
    Padding result = at_the_end(output, facts_[input].is_zero);
    for (size_t i = 0; i < from.size(); ++i) {
      const std::optional<Dim> count =
          exact_quotient(count_before(shape_of(input), from[i]) * facts_[input].blocks[from[i]],
                         count_before(shape_of(output), to[i]));
      if (!count || grows(*count) || !exact_quotient(shape_of(output)[to[i]], *count)) throw_reads_padding();
      result.blocks[to[i]] = *count;
    }
    return result;
  }

  Padding viewed(const Node& node, const Reindex& view) const {
    const ValueId input = node.inputs[0];
    const std::vector<Dim> positions = positions_in(view.shape);
    const std::vector<Dim> places = view.index_at(positions);
    Padding result = at_the_end(node.outputs[0]);
    for (int axis = 0; axis < count_of(places); ++axis) {
      const Dim& size = shape_of(input)[axis];
      if (grows(places[axis])) throw Obstacle{"the positions that it reads depend on the length"};
      // What lies beyond the end is the fill in one run, and the padding in the other.
      if (node.inputs.size() > 1 && grows(size) && !provably(less(places[axis], size)) &&
          !(facts_[input].is_zero && is_zero_scalar(node.inputs[1])))
        throw_reads_padding();
      if (facts_[input].blocks[axis] == 1) continue;
      const auto target = std::ranges::find(positions, places[axis]) - positions.begin();
      if (target == std::ssize(positions) || view.shape[target] != size ||
          axes_with(places, positions[target].as_symbol()->name).size() != 1)
        throw_reads_padding();
      result.blocks[target] = facts_[input].blocks[axis];
    }
    return result;
  }

  void visit(const Node& node) {
    const Op& op = node.op;
    if (op.is<RunCount>() || op.is<PluginCall>()) throw Obstacle{"it may give another result in each run"};
    if (!mentioned_symbols(graph_, node).contains(length_) &&
        std::ranges::all_of(node.inputs, [&](ValueId input) { return growing_axes(input).empty(); })) {
      for (const ValueId output : node.outputs) define(output, at_the_end(output));
      return;
    }
    const ValueId result = node.outputs.at(0);
    if (op.is<Iota>()) return define(result, at_the_end(result));
    if (op.is<Reshape>()) return define(result, reshaped(node.inputs[0], result));
    if (const std::optional<AxisFlow> flow = axis_flow(graph_, node)) return define(result, carried(node, *flow));
    if (node.inputs.empty()) throw Obstacle{"it uses the length as a value"};
    const std::optional<Reindex> view = as_reindex(op, shape_of(node.inputs[0]));
    if (!view) throw_reads_padding();
    define(result, viewed(node, *view));
  }

  const Graph& graph_;
  std::string length_;
  std::vector<Padding> facts_;
};

/// Whether a subgraph of the operator selects, as a recurrent layer does to stand still past a sequence's end.
bool selects_inside(const Op& op) {
  bool found = false;
  op.read_fields([&](std::string_view, FieldRef field) {
    auto* const* graph = std::get_if<GraphRef*>(&field);
    found |= graph != nullptr && std::ranges::any_of((**graph)->nodes, [](const Node& node) {
               return (node.op.is<Map>() && node.op.as<Map>()->op == ScalarOp::kSelect) || selects_inside(node.op);
             });
  });
  return found;
}

}  // namespace

std::optional<std::string> obstacle_to_padding(const Graph& graph, const std::string& length) {
  return obstacle_to([&] {
    const Graph padded = assume_not_empty(graph);
    PaddingProof(padded, length).run();
  });
}

bool has_mask(const Graph& graph, const std::string& length) {
  const auto growing_count = [&](ValueId value) { return axes_with(graph.type(value).shape, length).size(); };
  const auto is_condition = [&](ValueId value) {
    return graph.type(value).dtype == DType::kBool && growing_count(value) > 0;
  };
  // A value that only feeds a gather's indices is not a mask.
  std::vector<bool> is_data(graph.values.size());
  for (const Port& output : graph.outputs) is_data[output.value] = true;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (std::ranges::none_of(node->outputs, [&](ValueId output) { return is_data[output]; })) continue;
    const size_t data_count = node->op.is<Gather>() ? 1 : node->inputs.size();
    for (size_t i = 0; i < data_count; ++i) is_data[node->inputs[i]] = true;
    const auto* attention = node->op.as<Attention>();
    const bool is_triangle = data_count == 1 && graph.constant(node->inputs[0]) && growing_count(node->outputs[0]) > 1;
    if ((attention != nullptr && (attention->causal || node->inputs.size() > 3)) || is_triangle ||
        selects_inside(node->op) || std::ranges::any_of(node->inputs, is_condition))
      return true;
  }
  // One input may mask another.
  const auto is_padded = [&](const Port& input) { return growing_count(input.value) > 0; };
  return std::ranges::count_if(graph.inputs, is_padded) > 1 &&
         std::ranges::any_of(graph.inputs, [&](const Port& input) { return is_padded(input) && is_data[input.value]; });
}

}  // namespace temper

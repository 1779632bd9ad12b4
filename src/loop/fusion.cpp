#include "loop/fusion.h"

#include <algorithm>
#include <set>

#include "ir/dim_limits.h"
#include "ir/ops/dft.h"
#include "ir/rebuild.h"
#include "ir/transposed_conv.h"
#include "loop/concat_buffers.h"
#include "loop/domain.h"
#include "loop/groups.h"
#include "loop/problem.h"
#include "loop/quantized_matmul.h"
#include "loop/step_body.h"
#include "loop/upsampled_conv.h"

namespace temper {
namespace {

// A loop tests each part at each element, so wider concatenations become trees.
constexpr int kMostParts = 16;
constexpr ValueId kNoValue = -1;

bool is_pointwise(const Conv& conv, const Shape& weights) {
  const auto all_are = [](const auto& items, int value) {
    return std::all_of(items.begin(), items.end(), [&](const auto& item) { return item == value; });
  };
  const Window& window = conv.window;
  return conv.groups == 1 && all_are(Shape(weights.begin() + 1, weights.end() - 1), 1) && all_are(window.strides, 1) &&
         all_are(window.pads_before, 0) && all_are(window.pads_after, 0);
}

Value concat_tree(Builder& b, const Concat& concat, Values parts) {
  while (count_of(parts) > 1) {
    Values joined;
    for (int first = 0; first < count_of(parts); first += kMostParts) {
      const Values some(parts.begin() + first, parts.begin() + std::min(first + kMostParts, count_of(parts)));
      joined.push_back(some.size() == 1 ? some[0] : b.add(concat, some));
    }
    parts = std::move(joined);
  }
  return parts[0];
}

/// Back ends round to narrow floats from f32. Rounding to odd first (truncating, and setting the last bit if anything
/// was lost) avoids double rounding.
Value rounded_to_odd_f32(Builder& b, Value x) {
  const Value nearest = b.cast(x, DType::kF32);
  const Value back = b.cast(nearest, DType::kF64);
  const Value cut = b.bitcast(nearest, DType::kU32) - b.cast(b.less(b.abs(x), b.abs(back)), DType::kU32);
  return b.bitcast(cut | b.cast(~b.equal(back, x), DType::kU32), DType::kF32);
}

std::optional<Values> in_fusable_form(Builder& b, const Node& node, const Values& inputs) {
  const auto* map = node.op.as<Map>();
  if (map != nullptr && map->op == ScalarOp::kCast && inputs[0].dtype() == DType::kF64 && is_narrow_float(map->to)) {
    return Values{b.cast(rounded_to_odd_f32(b, inputs[0]), map->to)};
  }
  if (const auto* conv = node.op.as<Conv>(); conv != nullptr && is_pointwise(*conv, inputs[1].shape())) {
    const Value weights = b.add(Reshape{{inputs[1].shape().front(), inputs[1].shape().back()}}, {inputs[1]});
    return Values{b.add(MatMul{}, {inputs[0], weights})};
  }
  if (node.op.is<Dft>() && is_narrow_float(inputs[0].dtype()))
    return Values{b.cast(b.add(node.op, {b.at_least_f32(inputs[0])}), inputs[0].dtype())};
  if (const auto* concat = node.op.as<Concat>(); concat != nullptr && count_of(inputs) > kMostParts) {
    return Values{concat_tree(b, *concat, inputs)};
  }
  return std::nullopt;
}

/// A wide pool as one along each axis in turn, which reads the sum of the kernel's sizes and not their product.
std::optional<Values> with_separated_pool(Builder& b, const Node& node, const Values& inputs) {
  constexpr double kReadsForAStep = 16;  // What storing and loading each element again is worth.
  const auto* pool = node.op.as<Pool>();
  if (pool == nullptr || pool->window.rank() < 2) return std::nullopt;
  const Window& window = pool->window;
  Shape shape = inputs[0].shape();
  double reads = 0;
  double taps = 1;
  std::vector<Pool> passes;
  for (int axis = 0; axis < window.rank(); ++axis) {
    Pool& pass = passes.emplace_back(Pool{pool->kind, Ints(window.rank(), 1), Window::plain(window.rank())});
    pass.kernel[axis] = pool->kernel[axis];
    pass.window.strides[axis] = window.strides[axis];
    pass.window.dilations[axis] = window.dilations[axis];
    pass.window.pads_before[axis] = window.pads_before[axis];
    pass.window.pads_after[axis] = window.pads_after[axis];
    shape[axis + 1] = window.output_size(axis, shape[axis + 1], pool->kernel[axis]);
    reads += loop::typical_count(shape) * (static_cast<double>(pool->kernel[axis]) + (axis > 0 ? kReadsForAStep : 0));
    taps *= static_cast<double>(pool->kernel[axis]);
  }
  if (reads >= loop::typical_count(shape) * taps) return std::nullopt;
  Value x = pool->kind == PoolKind::kAverage ? b.at_least_f32(inputs[0]) : inputs[0];
  for (const Pool& pass : passes) x = b.add(pass, {x});
  return Values{b.cast(x, inputs[0].dtype())};
}

Graph without_transposed_convs(const Graph& graph) {
  const auto split = [&](Builder& b, const Node& node, const Values& inputs) -> std::optional<Values> {
    const auto* conv = node.op.as<ConvTranspose>();
    if (conv == nullptr) return std::nullopt;
    const std::optional<Value> y = convolve_by_phase(b, *conv, inputs[0], inputs[1], graph.type(node.outputs[0]).shape);
    return y ? std::optional(Values{*y}) : std::nullopt;
  };
  return rebuild(graph, split, Folding::kOff);
}

Graph prepare(const Graph& graph, const FusionOptions& options) {
  const auto should_expand = [&](const Op& op, const Types& inputs) {
    if (const auto* attention = op.as<Attention>())
      return !options.keeps_attention || !options.keeps_attention(*attention, inputs);
    return op.is<Dft>() ? !options.is_for_cpu : !loop::is_gemm(op);
  };
  const Graph joined = rebuild(graph, loop::join_with_quantized_weights, Folding::kOff);
  Graph prepared = expand_composites(rebuild(joined, with_separated_pool, Folding::kOff), should_expand);
  if (options.folds_upsampling) prepared = rebuild(prepared, loop::fold_upsampling_into_conv, Folding::kOff);
  if (!options.keeps_transposed_convs) prepared = without_transposed_convs(prepared);
  prepared = rebuild(prepared, in_fusable_form, Folding::kOff);
  return options.reads_channel_slices ? loop::with_concat_buffers(std::move(prepared)) : prepared;
}

/// Index expressions grow with the size expressions, and with each reshape or reindex.
bool may_grow_too_large(const Graph& body) {
  const auto is_compound = [](const Dim& size) { return !size.is_constant() && size.as_symbol() == nullptr; };
  const auto reshuffles = [](const Node& node) { return node.op.is<Reshape>() || node.op.is<Reindex>(); };
  return std::ranges::count_if(body.nodes, reshuffles) > 2 ||
         std::ranges::any_of(
             body.values, [&](const ValueInfo& value) { return std::ranges::any_of(value.type.shape, is_compound); });
}

bool can_lower(const Graph& graph, const loop::Group& group, const std::vector<loop::Sides>& harm) {
  if (group.kind == loop::Group::Kind::kHost || group.kind == loop::Group::Kind::kPlacedConcat) return true;
  const GraphRef body = loop::body_of(graph, group, harm).graph;
  if (!may_grow_too_large(*body)) return true;
  Graph alone;
  std::vector<ValueId> inputs;
  for (const TensorType& type : body->input_types()) inputs.push_back(loop::append_input(alone, {}, type));
  const Node& step = loop::append_node(alone, Step{body, group.output_strides}, inputs, body->output_types());
  return unless_too_large([&] { return std::optional(describe_step(alone, step)); }).has_value();
}

/// A group whose index expressions grow too large loses its reshapes, which bring the divisions and cost nothing
/// between steps. If that is not enough, each of its nodes becomes a step.
std::vector<loop::Group> groups_that_lower(const Graph& graph, const std::vector<loop::Sides>& harm,
                                           const FusionOptions& options) {
  std::set<NodeId> unfused;
  while (true) {
    std::vector<loop::Group> groups = loop::find_groups(graph, unfused, options);
    const size_t before = unfused.size();
    for (const loop::Group& group : groups) {
      if (can_lower(graph, group, harm)) continue;
      bool has_lost_reshape = false;
      for (const NodeId id : group.nodes)
        has_lost_reshape |= graph.nodes[id].op.is<Reshape>() && unfused.insert(id).second;
      if (!has_lost_reshape) unfused.insert(group.nodes.begin(), group.nodes.end());
    }
    if (unfused.size() == before) return groups;
  }
}

// Writes the graph of steps.
class Assembler {
 public:
  Assembler(const Graph& graph, const FusionOptions& options)
      : graph_(graph),
        options_(options),
        stored_(graph.values.size(), kNoValue),
        partial_uses_(loop::partial_concat_uses(graph)) {}

  Graph run() && {
    result_.checks = graph_.checks;
    for (const Port& input : graph_.inputs) {
      stored_[input.value] = loop::append_input(result_, input.name, graph_.type(input.value));
    }
    const std::vector<loop::Sides> harm = options_.overflow ? loop::find_harmful_overflows(graph_, *options_.overflow)
                                                            : std::vector<loop::Sides>(graph_.values.size());
    for (const loop::Group& group : groups_that_lower(graph_, harm, options_)) {
      if (group.kind == loop::Group::Kind::kHost) {
        add_host_node(graph_.nodes[group.leader]);
      } else if (group.kind == loop::Group::Kind::kPlacedConcat) {
        add_placed_concat(graph_.nodes[group.leader]);
      } else {
        loop::StepBody body = loop::body_of(graph_, group, harm);
        add(Step{std::move(body.graph), group.output_strides}, in_memory(body.inputs), group.outputs,
            std::move(body.layers));
      }
    }
    for (const Port& output : graph_.outputs) result_.outputs.push_back({output.name, in_own_memory(output.value)});
    return std::move(result_);
  }

 private:
  void add(Op op, std::vector<ValueId> inputs, const std::vector<ValueId>& values, std::vector<std::string> layers) {
    Types types;
    types.reserve(values.size());
    for (const ValueId value : values) types.push_back(graph_.type(value));
    const Node& node = loop::append_node(result_, std::move(op), std::move(inputs), types, std::move(layers));
    for (int at = 0; at < count_of(values); ++at) stored_[values[at]] = node.outputs[at];
  }

  void add_host_node(const Node& node) {
    add(with_subgraphs(node.op, [&](const Graph& subgraph) { return fuse(subgraph, options_); }),
        in_memory(node.inputs), node.outputs, node.layers);
  }

  void add_placed_concat(const Node& node) {
    std::vector<ValueId> parts = in_memory(node.inputs);
    for (int at = 0; at < count_of(parts); ++at) {
      ValueId& part = parts[at];
      const Node* producer = result_.producer(part);
      const Step* step = producer != nullptr ? producer->op.as<Step>() : nullptr;
      if (step != nullptr && !step->output_strides.empty()) continue;
      part = copy(part, dense_strides(graph_.type(node.outputs[0]).shape), node.layers);
      if (partial_uses_[node.inputs[at]] > 0) stored_[node.inputs[at]] = part;
    }
    add(node.op, std::move(parts), node.outputs, node.layers);
  }

  ValueId copy(ValueId value, Shape strides, std::vector<std::string> layers) {
    const TensorType& type = result_.type(value);
    return loop::append_node(result_, Step{loop::copying_body(type), std::move(strides)}, {value}, {type},
                             std::move(layers))
        .outputs[0];
  }

  // Constants and reshapes are added when they are first needed.
  ValueId in_memory(ValueId value) {
    ValueId base = value;
    while (stored_[base] == kNoValue && graph_.producer(base)->op.is<Reshape>())
      base = graph_.producer(base)->inputs[0];
    if (stored_[base] == kNoValue) {
      const Node& constant = *graph_.producer(base);
      TEMPER_CHECK(constant.op.is<Constant>());
      add(constant.op, {}, constant.outputs, constant.layers);
    }
    if (base != value) {
      const Node& reshape = *graph_.producer(value);
      add(reshape.op, {stored_[base]}, reshape.outputs, reshape.layers);
    }
    return stored_[value];
  }

  std::vector<ValueId> in_memory(std::vector<ValueId> values) {
    for (ValueId& value : values) value = in_memory(value);
    return values;
  }

  ValueId in_own_memory(ValueId value) {
    const ValueId stored = in_memory(value);
    ValueId base = stored;
    const Node* writer = result_.producer(base);
    while (writer != nullptr && writer->op.is<Reshape>()) {
      base = writer->inputs[0];
      writer = result_.producer(base);
    }
    const bool is_written = writer != nullptr && !writer->op.is<Constant>() && !writer->op.is<ReadDim>();
    if (is_written && given_out_.insert(base).second) return stored;
    const Node* producer = graph_.producer(value);
    return copy(stored, {}, producer != nullptr ? producer->layers : std::vector<std::string>());
  }

  const Graph& graph_;
  const FusionOptions& options_;
  Graph result_;
  std::vector<ValueId> stored_;  // For each value of `graph_`, where `result_` has it.
  std::vector<int> partial_uses_;
  std::set<ValueId> given_out_;
};

}  // namespace

Graph fuse(const Graph& graph, const FusionOptions& options) {
  const Graph prepared = prepare(graph, options);
  return Assembler(prepared, options).run();
}

}  // namespace temper

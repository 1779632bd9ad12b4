#include "passes/states.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "passes/merged_decoder.h"
#include "passes/row_writes.h"
#include "passes/rules/rules.h"
#include "passes/state_forms.h"
#include "passes/state_sizes.h"

namespace temper {
namespace {

/// `attention` over keys and values with spare rows after the first `keys`.
Value attend_to_capacity(Builder& b, Attention op, const Values& inputs, Value k, Value v) {
  const Dim& queries = inputs[0].dim(1);
  const Dim& keys = inputs[1].dim(1);
  const Dim& capacity = k.dim(1);
  const Value end = std::exchange(op.causal, false) ? b.arange(queries, 2, 4) + b.dim(keys - queries + 1) : b.dim(keys);
  const auto pad_to_capacity = [&](Value mask) {
    mask = b.with_rank(mask, 4);
    return mask.dim(3) == 1 ? mask : b.pad(mask, Shape(4), {0, 0, 0, capacity - mask.dim(3)}, 0);
  };
  const Value mask = inputs.size() > 3 ? pad_to_capacity(inputs[3]) : b.scalar(0, DType::kF32);
  Values padded = {inputs[0], k, v, b.select(b.less(b.arange(capacity, 3, 4), end), mask, -INFINITY)};
  if (inputs.size() > 4) padded.push_back(pad_to_capacity(inputs[4]));
  return b.add(op, padded);
}

/// The shape that the node would give if its input had the spare rows that `padded` has, if it keeps each row whole.
std::optional<Shape> with_spare_rows(const Graph& graph, const Node& node, const Shape& padded) {
  const Shape& taken = graph.type(node.inputs[0]).shape;
  const int axis = static_cast<int>(std::ranges::mismatch(taken, padded).in1 - taken.begin());
  Shape given = graph.type(node.outputs[0]).shape;
  if (axis == count_of(taken)) return std::nullopt;
  int result_axis = axis;
  if (node.op.is<Reshape>()) {
    const Axes before = long_axes(taken);
    const Axes after = long_axes(given);
    const auto is_same = [&](int from, int to) { return taken[from] == given[to]; };
    if (!std::ranges::equal(before, after, is_same) || taken[axis] == 1) return std::nullopt;
    result_axis = after[std::ranges::find(before, axis) - before.begin()];
  } else if (const auto* slice = node.op.as<Slice>()) {
    if (slice->starts[axis] != 0 || slice->steps[axis] != 1 || given[axis] != taken[axis]) return std::nullopt;
  } else {
    return std::nullopt;
  }
  given[result_axis] = padded[axis];
  return given;
}

/// By node: whether the indices of the states' scatters need it.
std::vector<bool> index_computation(const Graph& graph, const std::vector<StateForm>& forms) {
  std::set<ValueId> values;
  SymbolNames symbols;
  for (const StateForm& form : forms) {
    if (form.scatter == nullptr) continue;
    values.insert(form.scatter->inputs.begin() + 2, form.scatter->inputs.end());
    symbols.merge(mentioned_symbols(graph, *form.scatter));
  }
  std::vector<bool> is_needed(graph.nodes.size());
  for (int id = count_of(graph.nodes) - 1; id >= 0 && !values.empty(); --id) {
    const Node& node = graph.nodes[id];
    is_needed[id] = std::ranges::any_of(node.outputs, [&](ValueId value) { return values.contains(value); }) ||
                    std::ranges::any_of(bound_symbols(graph, node),
                                        [&](const std::string& name) { return symbols.contains(name); });
    if (!is_needed[id]) continue;
    values.insert(node.inputs.begin(), node.inputs.end());
    symbols.merge(mentioned_symbols(graph, node));
  }
  return is_needed;
}

class StateWriter {
 public:
  StateWriter(const Graph& graph, States& states) : graph_(graph), states_(states), renamed_(graph.values.size()) {}

  Graph run(const StateNames& names, const FormLimits& limits) {
    const std::vector<StateForm> forms = find_state_forms(graph_, names, limits);
    for (const Port& input : graph_.inputs)
      if (std::ranges::count(forms, &input, &StateForm::input) == 0)
        renamed_[input.value] = b_.input(input.name, graph_.type(input.value));
    for (const StateForm& form : forms) declare(form);
    for (const ShapeCheck& check : graph_.checks) b_.require(check);

    // A segment ends after each undo log, so all come as early as they can.
    const std::vector<bool> is_early = index_computation(graph_, forms);
    for (size_t id = 0; id < is_early.size(); ++id) {
      if (!is_early[id]) continue;
      const Node& node = graph_.nodes[id];
      if (node.op.is<ReadDim>()) states_.per_step_symbols.merge(bound_symbols(graph_, node));
      add(node);
    }
    for (Buffer& buffer : buffers_)
      if (buffer.form.scatter != nullptr) write_log(buffer);
    for (size_t id = 0; id < is_early.size(); ++id)
      if (!is_early[id]) add(graph_.nodes[id]);

    for (const Port& port : graph_.outputs)
      if (!names.contains(port.name)) b_.output(port.name, renamed_[port.value]);
    for (const auto& [name, make] : results_) {
      b_.set_layers({name});
      b_.output(name, make());
    }
    return remove_dead_nodes(b_.finish());
  }

 private:
  using Kind = StateSlot::Kind;

  /// A state that is updated in place.
  struct Buffer {
    StateForm form;
    Value stored;  ///< Before the run, and after it once its write has been met.
    Axes order;    ///< Of its axes, among those that the write addresses.
    std::optional<RowWrite> write;
    Value places;
    Value old_rows;
  };

  // ---- Slots

  Value add_slot(StateSlot slot, const StateForm& form, std::string_view suffix, const TensorType& type,
                 std::function<Value()> make) {
    states_.slots.push_back(std::move(slot));
    results_.emplace_back(text("{}{}", form.output->name, suffix), std::move(make));
    return b_.input(text("{}{}", form.input->name, suffix), type);
  }

  int counter_for(const StateForm& form) {
    const Dim& length = form.type.dim(form.growing_axis);
    const Dim& next = graph_.type(form.extension->outputs[0]).dim(form.growing_axis);
    const auto [entry, is_new] = shared_slots_.emplace(text("length {} {}", length, next), states_.count());
    if (is_new)
      add_slot({Kind::kCounter, DType::kU8, {0, 1}}, form, " (length)", {DType::kU8, {length, 0}},
               [this, next] { return b_.full({next, 0}, 0, DType::kU8); });
    return entry->second;
  }

  /// Layers that write the same rows share the list of them.
  int places_for(const Buffer& buffer) {
    const Node& scatter = *buffer.form.scatter;
    const std::string key =
        text("places {} {} {} {} {}", bracketed(graph_.type(scatter.inputs[0]).shape),
             bracketed(graph_.type(scatter.inputs[1]).shape), join(scatter.op.as<Scatter>()->from, ","),
             join(buffer.order, ","), join(std::vector(scatter.inputs.begin() + 2, scatter.inputs.end()), ","));
    const auto [entry, is_new] = shared_slots_.emplace(key, states_.count());
    if (is_new)
      add_slot({Kind::kUndoPlaces, DType::kI64, {0, 1}}, buffer.form, " (places)", {DType::kI64, {0, 0}},
               [&buffer] { return buffer.places; });
    return entry->second;
  }

  void declare(const StateForm& form) {
    b_.set_layers({form.input->name});
    const TensorType& in_model = graph_.type(form.input->value);
    if (form.kind == Kind::kPlain) {
      renamed_[form.input->value] = add_slot({Kind::kPlain, in_model.dtype, axis_range(0, in_model.rank())}, form, "",
                                             in_model, [this, value = form.output->value] { return renamed_[value]; });
      return;
    }
    const bool grows = form.kind == Kind::kCache;
    Axes order = axis_range(0, form.type.rank());
    std::rotate(order.begin(), order.begin() + form.growing_axis, order.begin() + form.growing_axis + 1);
    TensorType type{form.type.dtype, permute(form.type.shape, order)};
    const StateSlot slot{form.kind, in_model.dtype, permute(form.order, order), grows ? counter_for(form) : 0};
    if (grows) type.shape[0] = Dim::symbol(text("$capacity{}", slot.counter), {1, Interval::kHighest});
    if (!grows && form.scatter != nullptr) order = axis_range(0, graph_.type(form.scatter->inputs[0]).rank());

    Buffer& buffer = buffers_.emplace_back(Buffer{form, {}, order});
    const int places = form.scatter != nullptr ? places_for(buffer) : 0;
    buffer.stored = add_slot(slot, form, "", type, [&buffer] { return buffer.stored; });
    if (form.scatter != nullptr)
      add_slot({Kind::kUndoRows, type.dtype, {0, 1}, places}, form, " (undo)", {type.dtype, {0, 0}},
               [&buffer] { return buffer.old_rows; });

    if (!grows && form.scatter == nullptr) {
      // An output must be written, and a write of no rows takes no time in place. Where the type is narrower than the
      // model's, every reader converts to it.
      type.shape[0] = 0;
      renamed_[form.input->value] = buffer.stored =
          write_rows(b_, buffer.stored, b_.full(type.shape, 0, type.dtype), 0);
      return;
    }
    const Value old = grows ? b_.slice(buffer.stored, 0, 0, form.type.dim(form.growing_axis)) : buffer.stored;
    renamed_[form.input->value] = b_.cast(b_.transpose(old, inverse_order(slot.order)), slot.dtype);
    writers_[form.scatter != nullptr ? form.scatter : form.extension] = &buffer;
  }

  // ---- Writes

  void write_log(Buffer& buffer) {
    if (buffer.write) return;
    const Node& scatter = *buffer.form.scatter;
    b_.set_layers(scatter.layers);
    const Values inputs = inputs_of(scatter);
    const Shape& data = graph_.type(scatter.inputs[0]).shape;
    const RowWrite& write = buffer.write.emplace(*scatter.op.as<Scatter>(), data, graph_.type(scatter.inputs[1]).shape,
                                                 Values(inputs.begin() + 2, inputs.end()), buffer.order,
                                                 buffer.form.kind == Kind::kCache ? buffer.stored.dim(0) : data[0]);
    Value& places = places_[places_for(buffer)];
    if (!places) places = write.places(b_);
    buffer.places = places;
    buffer.old_rows = write.read(b_, buffer.stored, places);
  }

  /// The node's result.
  Value write(Buffer& buffer, const Node& node, const Values& inputs) {
    const int axis = buffer.form.growing_axis;
    const Shape& shape = graph_.type(node.outputs[0]).shape;
    if (buffer.form.scatter != nullptr) {
      write_log(buffer);
      buffer.stored = buffer.write.value().write(b_, buffer.stored, inputs[1], buffer.places);
    } else {
      const Value added = b_.transpose(b_.concat({inputs.begin() + 1, inputs.end()}, axis), buffer.order);
      buffer.stored = write_rows(b_, buffer.stored, added, inputs[0].dim(axis));
    }
    if (buffer.form.kind != Kind::kCache) return b_.reshape(buffer.stored, shape);
    b_.require_at_most(shape[axis], buffer.stored.dim(0), "a state is to hold {} rows, but its capacity is {}");
    const Value padded = padded_[node.outputs[0]] = b_.transpose(buffer.stored, inverse_order(buffer.order));
    return b_.slice(padded, axis, 0, shape[axis]);
  }

  // ---- Other nodes

  bool attends_to_caches(const Node& node) const {
    if (!node.op.is<Attention>() || !padded_.contains(node.inputs[1]) || !padded_.contains(node.inputs[2]))
      return false;
    const Dim& capacity = padded_.at(node.inputs[1]).dim(1);
    return capacity != graph_.type(node.inputs[1]).dim(1) && capacity == padded_.at(node.inputs[2]).dim(1);
  }

  /// Applies a view or a cast of a cache to its spare rows too.
  void carry_spare_rows(const Node& node) {
    if (node.inputs.empty() || !padded_.contains(node.inputs[0])) return;
    const Value padded = padded_.at(node.inputs[0]);
    if (node.op.is<Transpose>() || is_float_cast(graph_, node)) {
      padded_[node.outputs[0]] = b_.add(node.op, {padded});
    } else if (const std::optional<Shape> shape = with_spare_rows(graph_, node, padded.shape())) {
      const auto* slice = node.op.as<Slice>();
      padded_[node.outputs[0]] =
          slice != nullptr ? b_.add(Slice{*shape, slice->starts, slice->steps}, {padded}) : b_.reshape(padded, *shape);
    }
  }

  Values inputs_of(const Node& node) const {
    Values inputs;
    for (const ValueId input : node.inputs) inputs.push_back(renamed_[input]);
    return inputs;
  }

  void add(const Node& node) {
    const Values inputs = inputs_of(node);
    b_.set_layers(node.layers);
    Values results;
    if (writers_.contains(&node)) {
      results = {write(*writers_.at(&node), node, inputs)};
    } else if (attends_to_caches(node)) {
      results = {attend_to_capacity(b_, *node.op.as<Attention>(), inputs, padded_.at(node.inputs[1]),
                                    padded_.at(node.inputs[2]))};
    } else if (is_float_cast(graph_, node)) {
      results = {b_.cast(inputs[0], node.op.as<Map>()->to)};
    } else {
      results = b_.add_node(node.op, inputs);
    }
    if (!writers_.contains(&node)) carry_spare_rows(node);
    for (size_t i = 0; i < results.size(); ++i) renamed_[node.outputs[i]] = results[i];
  }

  const Graph& graph_;
  States& states_;
  Builder b_;
  Values renamed_;
  std::map<ValueId, Value> padded_;  // The same value with its cache's spare rows.
  std::deque<Buffer> buffers_;
  std::map<const Node*, Buffer*> writers_;
  std::map<std::string, int> shared_slots_;
  std::map<int, Value> places_;                                          // By slot.
  std::vector<std::pair<std::string, std::function<Value()>>> results_;  // By slot.
};

Graph tidied(Graph graph) {
  RewriteGate gate;
  for (const Rules& rules : {transpose_rules(), late_transpose_rules()}) graph = rewrite(std::move(graph), rules, gate);
  return graph;
}

}  // namespace

Graph with_states(const Graph& graph, const StateNames& names, States& states) {
  const std::optional<MergedDecoder> merged = split_merged_decoder(graph, names);
  const Graph settled = merged ? merged->later : with_state_sizes_settled(graph, names);
  Graph result = tidied(StateWriter(settled, states).run(names, merged ? merged->limits : FormLimits()));
  states.per_step_symbols.merge(find_per_step_symbols(result, states));
  if (merged) result = transform_subgraphs(join_merged_decoder(*merged, result, states), tidied);
  verify(result);
  return result;
}

}  // namespace temper

#include "passes/merged_decoder.h"

#include <algorithm>
#include <ranges>

#include "ir/rebuild.h"
#include "passes/row_writes.h"
#include "passes/state_sizes.h"

namespace temper {
namespace {

/// The input of one bool on which the node branches, if any.
const Port* flag_of(const Graph& graph, const Node& node) {
  if (!node.op.is<If>()) return nullptr;
  ValueId value = node.inputs[0];
  while (graph.producer(value) != nullptr && graph.producer(value)->op.is<Reshape>())
    value = graph.producer(value)->inputs[0];
  const auto port = std::ranges::find(graph.inputs, value, &Port::value);
  return port != graph.inputs.end() ? &*port : nullptr;
}

const Node* branch_on_flag(const Graph& graph) {
  const auto node =
      std::ranges::find_if(graph.nodes, [&](const Node& each) { return flag_of(graph, each) != nullptr; });
  return node != graph.nodes.end() ? &*node : nullptr;
}

/// The graph as it runs when its `branch_on_flag` takes that branch.
Graph with_branch_inlined(const Graph& graph, GraphRef If::* branch) {
  const If& op = *branch_on_flag(graph)->op.as<If>();
  const Types given = (op.*branch)->output_types();
  const SymbolNames known = symbols_of_inputs(graph);
  std::map<std::string, Dim> sizes;
  for (size_t i = 0; i < given.size(); ++i)
    for (int axis = 0; axis < given[i].rank(); ++axis)
      if (const Atom* symbol = op.results[i].dim(axis).as_symbol(); symbol != nullptr && !known.contains(symbol->name))
        sizes.emplace(symbol->name, given[i].dim(axis));
  const Graph typed = with_symbols_replaced(graph, sizes);
  const Node* chosen = branch_on_flag(typed);
  return rebuild(typed, [&](Builder& b, const Node& node, const Values& inputs) -> std::optional<Values> {
    if (&node != chosen) return std::nullopt;
    return b.inline_graph(*(node.op.as<If>()->*branch), {inputs.begin() + 1, inputs.end()});
  });
}

const Port& port_of(const std::vector<Port>& ports, const std::string& name) {
  return *std::ranges::find(ports, name, &Port::name);
}

/// Their sizes count too.
bool reads_states(const Graph& graph, const StateNames& names) {
  const std::vector<int> uses = use_counts(graph);
  const SymbolNames of_others = symbols_of_other_inputs(graph, names);
  SymbolNames of_states = symbols_of_inputs(graph);
  std::erase_if(of_states, [&](const std::string& name) { return of_others.contains(name); });
  const auto is_used = [&](const std::string& input) { return uses[port_of(graph.inputs, input).value] > 0; };
  const auto mentions_a_size = [&](const Node& node) {
    return std::ranges::any_of(mentioned_symbols(graph, node),
                               [&](const std::string& name) { return of_states.contains(name); });
  };
  return std::ranges::any_of(names | std::views::values, is_used) || std::ranges::any_of(graph.nodes, mentions_a_size);
}

void pass_placeholders_through(MergedDecoder& decoder, const StateNames& names) {
  const auto is_empty = [](const Graph& graph, const Port& port) {
    return element_count(graph.type(port.value).shape) == 0;
  };
  for (Port& output : decoder.later.outputs) {
    if (names.contains(output.name) && is_empty(decoder.later, output) &&
        !is_empty(decoder.first, port_of(decoder.first.outputs, output.name)))
      output.value = port_of(decoder.later.inputs, names.at(output.name)).value;
  }
}

/// A size that later runs keep is what the first run makes it.
void settle_sizes(MergedDecoder& decoder, const StateNames& names) {
  const SymbolNames known = symbols_of_other_inputs(decoder.later, names);
  std::map<std::string, Dim> sizes;
  for (const auto& [output, input] : names) {
    const Shape& taken = decoder.later.type(port_of(decoder.later.inputs, input).value).shape;
    const Shape& given = decoder.later.type(port_of(decoder.later.outputs, output).value).shape;
    const Shape& first = decoder.first.type(port_of(decoder.first.outputs, output).value).shape;
    for (size_t axis = 0; axis < taken.size(); ++axis) {
      const Atom* symbol = taken[axis].as_symbol();
      if (symbol != nullptr && !known.contains(symbol->name) && given[axis] == taken[axis] &&
          mentions_only(first[axis], known))
        sizes.emplace(symbol->name, first[axis]);
    }
  }
  decoder.later = with_state_sizes_settled(with_symbols_replaced(decoder.later, sizes), names);
  const Types before = decoder.first.input_types();
  const Types after = decoder.later.input_types();
  for (size_t i = 0; i < before.size(); ++i)
    for (int axis = 0; axis < before[i].rank(); ++axis)
      if (const Atom* symbol = before[i].dim(axis).as_symbol()) sizes[symbol->name] = after[i].dim(axis);
  decoder.first = with_symbols_replaced(decoder.first, sizes);
}

/// Only a state to which both branches give the same shape can have one buffer.
FormLimits limits_for(const MergedDecoder& decoder, const StateNames& names) {
  FormLimits limits{.allows_undo_logs = false};
  for (const StateForm& form : find_state_forms(decoder.later, names, limits)) {
    Shape first = decoder.first.type(port_of(decoder.first.outputs, form.output->name).value).shape;
    if (form.kind == StateSlot::Kind::kCache) first[form.order[form.growing_axis]] += form.type.dim(form.growing_axis);
    if (first != decoder.later.type(form.output->value).shape) limits.plain_inputs.insert(form.input->name);
  }
  return limits;
}

/// The first run, with the ports of `later`.
Graph first_run(const Graph& first, const Graph& later, const States& states) {
  Builder b;
  Values inputs;
  for (const Port& port : later.inputs) inputs.push_back(b.input(port.name, later.type(port.value)));
  const int own_inputs = count_of(inputs) - states.count();
  Values operands;
  for (const Port& port : first.inputs) {
    const auto place = std::ranges::find(later.inputs, port.name, &Port::name) - later.inputs.begin();
    operands.push_back(inputs[place]);  // A state may be stored in another form, but is not read.
  }
  const Values results = b.inline_graph(first, operands);
  for (int index = 0; index < count_of(later.outputs); ++index) {
    const Port& port = later.outputs[index];
    const int slot = index - count_of(later.outputs) + states.count();
    const StateSlot form = slot >= 0 ? states.slots[slot] : StateSlot();
    b.set_layers({port.name});
    if (form.kind == StateSlot::Kind::kCounter) {
      b.output(port.name, b.full(later.type(port.value).shape, 0, DType::kU8));
      continue;
    }
    Value result = results[std::ranges::find(first.outputs, port.name, &Port::name) - first.outputs.begin()];
    if (form.is_updated_in_place()) {
      const Value stored = inputs[own_inputs + slot];
      const Dim start = form.kind == StateSlot::Kind::kCache ? inputs[own_inputs + form.counter].dim(0) : 0;
      // A branch gives its results in the model's type, though it may have computed them in the stored one.
      const bool was_widened = result.producer() != nullptr && is_float_cast(b.graph(), *result.producer());
      if (was_widened && result.operand(0).dtype() == stored.dtype()) result = result.operand(0);
      result = write_rows(b, stored, b.cast(b.transpose(result, form.order), stored.dtype()), start);
    }
    b.output(port.name, result);
  }
  return remove_dead_nodes(b.finish());
}

GraphRef as_branch(Graph graph) {
  for (std::vector<Port>* ports : {&graph.inputs, &graph.outputs})
    for (Port& port : *ports) port.name.clear();
  return std::make_shared<const Graph>(std::move(graph));
}

}  // namespace

std::optional<MergedDecoder> split_merged_decoder(const Graph& graph, const StateNames& names) {
  const Node* node = branch_on_flag(graph);
  if (node == nullptr) return std::nullopt;
  const std::string& flag = flag_of(graph, *node)->name;
  const If& op = *node->op.as<If>();
  Types operands;
  for (const ValueId input : node->inputs | std::views::drop(1)) operands.push_back(graph.type(input));
  if (std::ranges::count(names | std::views::values, flag) > 0 || op.then_branch->input_types() != operands ||
      op.else_branch->input_types() != operands)
    return std::nullopt;
  MergedDecoder decoder{flag, with_branch_inlined(graph, &If::else_branch)};
  if (reads_states(decoder.first, names)) return std::nullopt;
  decoder.later = with_branch_inlined(graph, &If::then_branch);
  pass_placeholders_through(decoder, names);
  settle_sizes(decoder, names);
  decoder.limits = limits_for(decoder, names);
  return decoder;
}

Graph join_merged_decoder(const MergedDecoder& decoder, const Graph& later, States& states) {
  If op{as_branch(later), as_branch(first_run(decoder.first, later, states)), later.output_types()};
  const Types others = op.else_branch->output_types();
  const SymbolNames known = symbols_of_inputs(later);
  for (size_t i = 0; i < others.size(); ++i) {
    for (int axis = 0; axis < others[i].rank(); ++axis) {
      Dim& size = op.results[i].shape[axis];
      if (size != others[i].dim(axis) || !mentions_only(size, known)) size = Dim::symbol(text("$result{}_{}", i, axis));
    }
  }
  Builder b;
  Values inputs;
  for (const Port& port : later.inputs) {
    if (port.name == decoder.flag) states.continue_input = count_of(inputs);
    inputs.push_back(b.input(port.name, later.type(port.value)));
  }
  b.set_layers({decoder.flag});
  inputs.insert(inputs.begin(), b.reshape(inputs.at(states.continue_input.value()), {}));
  const Values results = b.add_node(op, inputs);
  for (size_t i = 0; i < results.size(); ++i) b.output(later.outputs[i].name, results[i]);
  return b.finish();
}

}  // namespace temper

#include "import/onnx/scope.h"

#include <algorithm>
#include <array>
#include <stdexcept>

#include "import/onnx/no_effect.h"
#include "import/onnx/operators.h"
#include "import/onnx/operators/strings.h"
#include "import/onnx/plugins.h"

namespace temper::onnx {
namespace {

// Functions that call themselves, or each call the next twice, must end in an error rather than exhaust the machine.
constexpr int kDeepestNesting = 64;
constexpr int64_t kMostNodes = 4'000'000;
// Exponentially many combinations of ranks must end in an error too. Each question makes two builders and two scopes.
constexpr int64_t kNodesPerQuestion = 1000;

void require_node_count(int64_t count) {
  if (count > kMostNodes) fail(Code::kInvalidModel, "the model expands to more than {} nodes", kMostNodes);
}

/// Counting first refuses such a model before its nodes have taken gigabytes. What nests too deep counts as nothing.
int64_t expanded_size(const GraphDef& graph, int depth, ModelImport& import) {
  int64_t size = std::ssize(graph.nodes);
  if (depth > kDeepestNesting) return size;
  for (const NodeDef& node : graph.nodes) {
    for (const GraphDef* subgraph : subgraphs_of(node)) size += expanded_size(*subgraph, depth + 1, import);
    if (const FunctionDef* function = find_function(*import.model, node)) {
      const auto [known, is_new] = import.function_sizes.try_emplace(function, 0);
      if (is_new) known->second = expanded_size(function->body, depth + 1, import);
      size += known->second;
    }
    require_node_count(size);
  }
  return size;
}

/// Puts the caller's attributes in for the references to them, whose names are added to `referred`.
GraphDef with_attributes(GraphDef graph, const Attributes& given, Names& referred) {
  for (NodeDef& node : graph.nodes) {
    Attributes bound;
    for (const auto& [name, attribute] : node.attributes) {
      if (const auto* reference = std::get_if<AttributeReference>(&attribute)) {
        referred.push_back(reference->name);
        if (given.contains(reference->name)) bound.emplace(name, given.at(reference->name));
      } else if (const auto* inner = std::get_if<std::shared_ptr<const GraphDef>>(&attribute)) {
        bound.emplace(name, std::make_shared<const GraphDef>(with_attributes(**inner, given, referred)));
      } else {
        bound.emplace(name, attribute);
      }
    }
    node.attributes = std::move(bound);
  }
  return graph;
}

/// Operators see only fixed ranks.
Items with_settled_ranks(Builder& b, const Call& node) {
  Items inputs = node.items();
  for (Item& input : inputs) {
    if (input.rank) input = input.narrowed(b, node.settle(input.rank->value, input.rank->choices));
  }
  return inputs;
}

Items with_settled_size(Builder& b, const Call& node, const Dim& size) {
  const auto has_size = [&](const Item& item) {
    return item.tensor && std::ranges::count(item.tensor.shape(), size) > 0;
  };
  Items inputs = node.items();
  if (std::ranges::none_of(inputs, has_size)) {
    fail(Code::kUnsupported, "the length {} decides a rank, so it must be known when the engine is built", size);
  }
  // A list has an entry for each axis of the result, two for each of the data, or one for each output.
  const int data_rank = inputs[0].tensor ? inputs[0].tensor.rank() : 0;
  const Dim value = node.settle(size, std::max({kMostOpenRank, 2 * data_rank, node.output_count()}));
  for (Item& input : inputs) {
    if (!has_size(input)) continue;
    Shape shape = input.tensor.shape();
    std::ranges::replace(shape, size, value);
    input.tensor = b.reshape(input.tensor, shape);
  }
  return inputs;
}

Items import_operator(Builder& b, const Operator& op, Call node) {
  while (true) {  // Each round fixes one more size of the inputs.
    try {
      return op.import(b, node);
    } catch (const SizeNeeded& needed) {
      node = node.with_inputs(with_settled_size(b, node, needed.size));
    }
  }
}

void note_unread_attribute(const NodeDef& node, const std::string& name, Unread& unread) {
  if (node.corrections.contains(name))
    fail(Code::kInvalidArgument, "there is no attribute {} to set, or none that has an effect here", quote(name));
  unread.add(node.name, node.op, name, "attribute " + quote(name));
}

void note_unread(const NodeDef& node, const Reads& reads, Unread& unread) {
  for (const auto& [name, attribute] : node.attributes) {
    if (!reads.attributes.contains(name) && !has_no_effect(node, name)) note_unread_attribute(node, name, unread);
  }
  for (int index = 0; index < count_of(node.inputs); ++index) {
    if (node.inputs[index].empty() || reads.inputs.contains(index) || has_no_effect(node, input_field(index))) continue;
    unread.add(node.name, node.op, input_field(index), text("input {} ({})", index, quote(node.inputs[index])));
  }
}

void note_operands(Error& error, const NodeDef& node, const Items& inputs) {
  if (error.code() != Code::kInvalidModel || !subgraphs_of(node).empty()) return;
  Names operands;
  for (int i = 0; i < std::min(count_of(inputs), 6); ++i) {
    if (inputs[i].tensor) operands.push_back(text("{} is {}", quote(node.inputs[i]), inputs[i].tensor.type()));
  }
  if (!operands.empty()) error.add_note(text("input {}", join(operands, ", ")));
}

void note_input(const NodeDef& node, const Items& inputs, const ModelImport& import) {
  const auto is_computed = [](const Item& input) { return input.tensor && input.tensor.constant() == nullptr; };
  if (std::ranges::count_if(inputs, is_computed) == 1 && is_computed(inputs[0]))
    import.note_input(node.name, node.inputs[0]);
}

}  // namespace

Scope::Scope(ModelImport& import, const Opsets& opsets, Builder& builder, int depth)
    : import_(&import), opsets_(&opsets), builder_(&builder), depth_(depth) {
  if (depth > kDeepestNesting) {
    fail(Code::kUnsupported, "functions and subgraphs nest more than {} deep; one may call itself", kDeepestNesting);
  }
}

Scope Scope::inner_scope(Builder& b) const {
  Scope inner(*import_, *opsets_, b, depth_ + 1);
  inner.outer_ = this;
  inner.layer_prefix_ = layer_prefix_;
  inner.answers_ = answers_;
  return inner;
}

Items Scope::import_graph(const GraphDef& graph, const Items& inputs, const std::vector<PortDef>& outputs) {
  if (inputs.size() != graph.inputs.size()) {
    fail(Code::kInvalidModel, "the subgraph takes {} inputs, but is given {}", graph.inputs.size(), inputs.size());
  }
  graph_ = &graph;
  schedule_ = std::make_shared<const Schedule>(make_schedule(graph, outputs));
  for (int i = 0; i < count_of(inputs); ++i) items_[graph.inputs[i].name] = inputs[i];
  const std::vector<std::string> layers = builder_->layers();
  for (int position = 0; position < count_of(schedule_->nodes);) position = step(position);
  builder_->set_layers(layers);
  Items results;
  for (const PortDef& output : outputs) results.push_back(lookup(output.name));
  return results;
}

Items Scope::import_subgraph(Builder& b, const GraphDef& graph, const Items& inputs) const {
  return inner_scope(b).import_graph(graph, inputs, graph.outputs);
}

Item Scope::lookup(const std::string& name) const {
  for (const Scope* scope = this; scope != nullptr; scope = scope->outer_) {
    if (const auto found = scope->items_.find(name); found != scope->items_.end()) {
      if (!found->second) throw NeedsUnsupportedNode();
      return local(*builder_, *found->second);
    }
    if (scope->graph_->weights.contains(name)) {
      return constant_item(*builder_, scope->graph_->weights.at(name));
    }
  }
  fail(Code::kInvalidModel, "no node, input or initializer gives {}", quote(name));
}

Items Scope::lookup(const Names& names) const {
  Items items;
  for (const std::string& name : names) items.push_back(name.empty() ? Item() : lookup(name));
  return items;
}

int Scope::step(int position) {
  const NodeDef& node = *schedule_->nodes[position];
  require_node_count(++import_->node_count);
  try {
    try {
      import_node(node);
      return position + 1;
    } catch (const Question& question) {
      return fork(position, question);
    }
  } catch (const NeedsUnsupportedNode&) {
    import_->unsupported.add_if_unknown(node);
  } catch (Error& error) {
    if (error.code() != Code::kUnsupported) {
      error.add_place(describe(node));
      throw;
    }
    import_->unsupported.add(node, error.what());
  }
  for (const std::string& name : node.outputs) items_[name] = std::nullopt;
  return position + 1;
}

void Scope::import_node(const NodeDef& node) {
  builder_->set_layers({layer_prefix_ + node.name});
  Items inputs = lookup(node.inputs);
  // Inside a function, the names are not the model's.
  if (import_->note_input && layer_prefix_.empty()) note_input(node, inputs, *import_);
  Items results = apply(node, std::move(inputs));
  for (int i = 0; i < count_of(node.outputs); ++i) {
    if (node.outputs[i].empty()) continue;
    if (i < count_of(results) && results[i]) {
      if (results[i].tensor) results[i].tensor = with_simple_sizes(*builder_, results[i].tensor, size_symbols_);
      items_[node.outputs[i]] = results[i];
    } else if (schedule_->is_needed_from(0, node.outputs[i])) {
      fail(Code::kInvalidModel, "output {}, {}, is used, but the operator does not give it", i, quote(node.outputs[i]));
    }
  }
}

Items Scope::apply(const NodeDef& node, Items inputs) {
  if (node.embedded) return node.embedded->apply(*builder_, inputs, *import_);
  if (const FunctionDef* function = find_function(*import_->model, node)) {
    return call_function(node, *function, std::move(inputs));
  }
  const Operator* found = find_operator(node);
  if (found == nullptr && !is_plugin(node)) throw NeedsUnsupportedNode();
  const Opsets& opsets = opsets_->contains(node.domain) ? *opsets_ : import_->model->opsets;
  int64_t opset = opsets.contains(node.domain) ? opsets.at(node.domain) : kNewestOpset;
  if (const auto pinned = node.attributes.find(kOpsetAttribute); pinned != node.attributes.end()) {
    if (const auto* version = std::get_if<int64_t>(&pinned->second)) opset = *version;
  }
  Reads reads;
  const Call call(node, inputs, opset, *builder_, *this, reads);
  inputs = with_settled_ranks(*builder_, call);
  if (is_plugin(node)) return apply_plugin(*builder_, node, inputs, import_->unread);
  try {
    Items results = import_operator(*builder_, *found, call.with_inputs(inputs));
    note_unread(node, reads, import_->unread);
    return results;
  } catch (Error& error) {
    note_operands(error, node, inputs);
    throw;
  } catch (const std::logic_error&) {
    fail(Code::kInvalidModel, "the ranks or sizes of the operands do not fit the operator");
  }
}

Items Scope::call_function(const NodeDef& node, const FunctionDef& function, Items inputs) const {
  if (!import_->function_sizes.contains(&function))
    import_->function_sizes[&function] = expanded_size(function.body, depth_ + 1, *import_);
  if (inputs.size() < function.body.inputs.size()) inputs.resize(function.body.inputs.size());
  Attributes given = node.attributes;
  given.insert(function.defaults.begin(), function.defaults.end());
  // One that the function declares and does not use has no effect, by its own definition.
  Names known = function.attribute_names;
  const GraphDef body = with_attributes(function.body, given, known);
  for (const auto& [name, attribute] : node.attributes) {
    if (std::ranges::count(known, name) == 0 && !function.defaults.contains(name) && !has_no_effect(node, name))
      note_unread_attribute(node, name, import_->unread);
  }
  Scope inner(*import_, function.opsets, *builder_, depth_ + 1);
  inner.layer_prefix_ = text("{}{}/", layer_prefix_, node.name);
  inner.answers_ = answers_;
  return inner.import_graph(body, inputs, body.outputs);
}

Names Scope::live_names(int first, int end) const {
  Names names;
  for (int position = first; position < end; ++position) {
    for (const std::string& name : schedule_->nodes[position]->outputs) {
      if (schedule_->is_needed_from(end, name)) names.push_back(name);
    }
  }
  return names;
}

int Scope::commit(int position, const Question& question, bool answer, const Error& fault) {
  const NodeDef& node = *schedule_->nodes[position];
  const bool is_checked = answer || !question.is_lenient;
  if (is_checked) {
    answers_.add(node, question.condition, answer);
  } else {
    answers_.add_for_node_only(node, question.condition, answer);
  }
  const int end = step(position);
  if (!is_checked) return end;
  const Names names = live_names(position, end);
  const Items results = require_condition(*builder_, question.condition, answer, fault.what(), lookup(names));
  for (int i = 0; i < count_of(names); ++i) items_[names[i]] = results[i];
  return end;
}

int Scope::fork(int position, const Question& question) {
  require_node_count(import_->node_count += kNodesPerQuestion);
  const std::array builders = {builder_->subgraph(), builder_->subgraph()};
  std::array branches = {inner_scope(*builders[0]), inner_scope(*builders[1])};
  std::array positions = {position, position};
  for (const int branch : {0, 1}) {
    branches[branch].graph_ = graph_;
    branches[branch].schedule_ = schedule_;
    branches[branch].answers_.add(*schedule_->nodes[position], question.condition, branch == 1);
  }
  while (true) {  // After the last node nothing is read, so the branches join there at the latest.
    // "Yes" goes first, since "no" is often followed by more questions.
    const int behind = positions[1] <= positions[0] ? 1 : 0;
    try {
      positions[behind] = branches[behind].step(positions[behind]);
    } catch (const Error& error) {
      if (error.code() != Code::kInvalidModel) throw;
      return commit(position, question, behind == 0, error);
    }
    const int end = positions[0];
    if (positions[1] != end) continue;
    const Names live = live_names(position, end);
    const auto must_stay_apart = [&](const std::string& name) {
      return schedule_->is_read_from(end, name) && ranks_differ(branches[0].lookup(name), branches[1].lookup(name));
    };
    if (std::ranges::any_of(live, must_stay_apart)) continue;
    const Items results = join_branches(*builder_, question.condition, *builders[1], branches[1].lookup(live),
                                        *builders[0], branches[0].lookup(live));
    for (int i = 0; i < count_of(live); ++i) items_[live[i]] = results[i];
    return end;
  }
}

}  // namespace temper::onnx

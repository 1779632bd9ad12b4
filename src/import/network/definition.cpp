#include "import/network/definition.h"

#include <algorithm>

#include "import/onnx/element_code.h"
#include "import/onnx/schedule.h"

namespace temper {
namespace {

// Far above any real layer. Each result is named before its operator can refuse it.
constexpr int kMostResults = 1 << 16;

/// ONNX holds reals as f32. Rounding them now makes a network mean the same as its serialised form.
double as_stored(double value) { return static_cast<float>(value); }

struct PlainAttribute {
  onnx::Attribute operator()(int64_t value) const { return value; }
  onnx::Attribute operator()(double value) const { return as_stored(value); }
  onnx::Attribute operator()(const std::string& value) const { return value; }
  onnx::Attribute operator()(const Ints& values) const { return values; }
  onnx::Attribute operator()(const onnx::Names& values) const { return list(values); }
  onnx::Attribute operator()(const Tensor& value) const { return stored_copy(value); }
  onnx::Attribute operator()(onnx::Reals values) const {
    std::ranges::transform(values, values.begin(), as_stored);
    return list(values);
  }

  template <class T>
  static onnx::Attribute list(const std::vector<T>& values) {
    return values.empty() ? onnx::Attribute(Ints()) : onnx::Attribute(values);
  }
};

DeclaredDim declared_size(const Network::Size& size) {
  if (const std::string* name = std::get_if<std::string>(&size)) return {.name = *name};
  return {.size = std::get<int64_t>(size)};
}

}  // namespace

NetworkDefinition::NetworkDefinition(int64_t opset) : shared_(std::make_shared<Shared>(opset)) {}

std::shared_ptr<NetworkDefinition> NetworkDefinition::subgraph() {
  // Graphs are walked recursively, and the importer goes no deeper.
  constexpr int kDeepestSubgraph = 64;
  int depth = 0;
  for (const NetworkDefinition* graph = this; graph != nullptr; graph = graph->outer_.get()) ++depth;
  if (depth > kDeepestSubgraph) fail(Code::kUnsupported, "subgraphs nest more than {} deep", kDeepestSubgraph);
  return std::make_shared<NetworkDefinition>(NetworkDefinition(shared_, shared_from_this()));
}

std::shared_ptr<NetworkDefinition> NetworkDefinition::copy() const {
  const std::lock_guard lock(shared_->mutex);
  return std::make_shared<NetworkDefinition>(*this);
}

// ---- Names

const onnx::Item* NetworkDefinition::find(const std::string& name) const {
  if (const auto found = items_.find(name); found != items_.end()) return &found->second;
  return outer_ ? outer_->find(name) : nullptr;
}

const onnx::Item& NetworkDefinition::item(const std::string& name) const {
  const onnx::Item* found = find(name);
  if (found == nullptr) fail(Code::kInvalidArgument, "the network has no tensor named {}", quote(name));
  return *found;
}

std::string NetworkDefinition::free_name(const std::string& wanted, const std::string& stem) const {
  if (find(wanted) != nullptr) fail(Code::kInvalidArgument, "the network has a tensor named {} already", quote(wanted));
  if (!wanted.empty()) return wanted;
  const NetworkDefinition& main = main_graph();
  for (size_t number = main.items_.size() + main.subgraph_names_.size();; ++number) {
    std::string name = text("{}_{}", stem, number);
    if (!main.items_.contains(name) && !main.subgraph_names_.contains(name)) return name;
  }
}

void NetworkDefinition::define(const std::string& name, const onnx::Item& value) {
  items_.emplace(name, value);
  if (outer_) main_graph().subgraph_names_.insert(name);
}

void NetworkDefinition::note_read(const std::string& name) {
  std::map<std::string, Weight>& weights = main_graph().weights_;
  if (const auto found = weights.find(name); found != weights.end()) found->second.is_wanted = true;
}

// ---- Inputs, weights and outputs

std::string NetworkDefinition::add_input(const std::string& name, DType dtype,
                                         const std::vector<Network::Size>& shape) {
  const std::lock_guard lock(shared_->mutex);
  onnx::PortDef port{free_name(name, "input"), {onnx::element_code(dtype), std::vector<DeclaredDim>()}};
  for (const Network::Size& size : shape) port.type.shape->push_back(declared_size(size));
  define(port.name, shared_->inference.input(port));
  graph_.inputs.push_back(port);
  return port.name;
}

std::string NetworkDefinition::add_weight(const NetworkWeight& weight, const std::string& name) {
  const std::lock_guard lock(shared_->mutex);
  std::string result = free_name(name, "weight");
  main_graph().define(result, shared_->inference.weight(weight.stored().tensor));
  main_graph().weights_.emplace(result, Weight{weight, !name.empty()});
  return result;
}

void NetworkDefinition::mark_output(const std::string& name) {
  const std::lock_guard lock(shared_->mutex);
  onnx::PortDef port{name, declared_type(item(name))};
  const bool is_marked = std::ranges::count(graph_.outputs, name, &onnx::PortDef::name) > 0;
  if (!outer_ && is_marked) return;
  // ONNX wants each output of a subgraph to be a tensor of its own.
  if (outer_ && (is_marked || !items_.contains(name))) {
    port.name = free_name("", "Identity");
    append({.name = port.name, .op = "Identity", .inputs = {name}, .outputs = {port.name}});
  }
  note_read(name);
  graph_.outputs.push_back(std::move(port));
}

TensorInfo NetworkDefinition::info(const std::string& name) const {
  const std::lock_guard lock(shared_->mutex);
  const onnx::Item& found = item(name);
  if (found.sequence) fail(Code::kUnsupported, "{} is a sequence, so it has no shape", quote(name));
  if (found.rank) {
    fail(Code::kUnsupported, "the rank of {} is only known at run time: it is one of {}", quote(name),
         join(found.rank->choices, ", "));
  }
  TensorInfo result{.name = name, .dtype = found.tensor.dtype()};
  for (const Dim& size : found.tensor.shape()) {
    const Atom* symbol = size.as_symbol();
    result.shape.push_back(size.constant().value_or(-1));
    result.dim_names.push_back(size.is_constant() ? "" : symbol != nullptr ? symbol->name : size.str());
  }
  return result;
}

// ---- Layers

onnx::Attribute NetworkDefinition::attribute_of(const Network::Attribute& given) const {
  const auto convert = [&]<class T>(const T& value) -> onnx::Attribute {
    if constexpr (std::is_same_v<T, std::reference_wrapper<const Network>>) {
      const NetworkDefinition& inner = value.get().definition();
      if (inner.outer_.get() != this) fail(Code::kInvalidArgument, "it must come from `subgraph()` of this network");
      return std::make_shared<const onnx::GraphDef>(inner.graph_);
    } else {
      return PlainAttribute()(value);
    }
  };
  return std::visit(convert, given);
}

onnx::NodeDef NetworkDefinition::node_of(const Layer& layer) const {
  onnx::NodeDef node = node_of_operator(layer.op);
  node.name = free_name(layer.name, node.op);
  node.inputs = layer.inputs;
  if (layer.result_count) {
    const int count = *layer.result_count;
    if (count < 1 || count > kMostResults) fail(Code::kInvalidArgument, "a layer cannot have {} results", count);
    for (int index = 0; index < count; ++index) node.outputs.push_back(free_name(text("{}:{}", node.name, index), ""));
  } else {
    node.outputs = {node.name};
  }
  at_place([&] { return onnx::describe(node); },
           [&] {
             for (const std::string& input : node.inputs)
               if (!input.empty()) item(input);
             for (const auto& entry : layer.attributes) {
               at_place([&] { return text("attribute {}", quote(entry.first)); },
                        [&] { node.attributes.emplace(entry.first, attribute_of(entry.second)); });
             }
           });
  return node;
}

onnx::Items NetworkDefinition::infer(const onnx::NodeDef& node) const {
  return shared_->inference.results(node, [this](const std::string& name) { return item(name); });
}

onnx::Names NetworkDefinition::append(onnx::NodeDef node) {
  const onnx::Items results = infer(node);
  for (const std::string& input : onnx::names_read(node)) note_read(input);
  auto result = results.begin();
  for (const std::string& output : node.outputs)
    if (!output.empty()) define(output, *result++);
  return graph_.nodes.emplace_back(std::move(node)).outputs;
}

onnx::Names NetworkDefinition::add_layer(const Layer& layer) {
  const std::lock_guard lock(shared_->mutex);
  return append(node_of(layer));
}

void NetworkDefinition::add_node(onnx::NodeDef node, const std::map<onnx::FunctionKey, onnx::FunctionDef>& functions) {
  const std::lock_guard lock(shared_->mutex);
  for (const std::string& output : node.outputs)
    if (!output.empty()) free_name(output, "");
  shared_->inference.add_functions(functions);
  append(std::move(node));
}

void NetworkDefinition::try_layer(const Layer& layer) const {
  const std::lock_guard lock(shared_->mutex);
  infer(node_of(layer));
}

// ---- The whole

onnx::ModelDef NetworkDefinition::model() const {
  const std::lock_guard lock(shared_->mutex);
  if (outer_) fail(Code::kInvalidArgument, "this is a subgraph, which is only a part of its network");
  onnx::ModelDef result{
      .graph = graph_, .opsets = shared_->inference.opsets(), .functions = shared_->inference.functions()};
  for (const auto& [name, weight] : weights_) {
    if (!weight.is_wanted) continue;
    if (weight.value.has_changed()) {
      throw Error(Code::kInvalidArgument, text("weight {} has changed since it was added", quote(name)))
          .add_note("a network shares the memory of its weights: give it a copy of a buffer that is used again");
    }
    result.graph.weights.emplace(name, weight.value.stored());
  }
  return result;
}

}  // namespace temper

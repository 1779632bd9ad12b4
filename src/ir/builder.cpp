// The builder's core: values, nodes, symbols and checks.
#include "ir/builder.h"

#include <algorithm>

#include "ir/folding.h"
#include "support/interruption.h"
#include "support/tensors.h"

namespace temper {
namespace {

// Far above any real model, and low enough for work that is quadratic in the rank.
constexpr int kMaxRank = 64;

}  // namespace

Builder& Value::builder() const {
  if (builder_ == nullptr) fail(Code::kInvalidModel, "a required input is missing");
  return *builder_;
}

const TensorType& Value::type() const { return builder().graph().type(id_); }
const Node* Value::producer() const { return builder().graph().producer(id_); }
const Tensor* Value::constant() const { return builder().graph().constant(id_); }

const Dim& Value::dim(int axis) const {
  if (axis < 0 || axis >= rank()) fail(Code::kInvalidModel, "there is no axis {} in {}", axis, type());
  return shape()[axis];
}

Value Value::operand(int index) const {
  const Node* node = producer();
  TEMPER_CHECK(node != nullptr && index >= 0 && index < count_of(node->inputs));
  return {*builder_, node->inputs[index]};
}

std::optional<double> Value::scalar() const {
  const Tensor* tensor = constant();
  if (tensor == nullptr || tensor->element_count() != 1) return std::nullopt;
  return load_as_double(tensor->dtype(), tensor->data(), 0);
}

std::optional<std::vector<Dim>> Value::dims() const {
  if (const auto* known = produced_by<Dims>()) return known->values;
  const Tensor* tensor = constant();
  constexpr int64_t kMaxElements = 4096;
  if (tensor == nullptr || is_float(tensor->dtype()) || tensor->element_count() > kMaxElements) return std::nullopt;
  return to_shape(to_ints(*tensor));
}

Builder::Builder(Folding folding) : folding_(folding) {}
Builder::~Builder() = default;

Value Builder::input(std::string name, TensorType type) {
  if (type.rank() > kMaxRank)
    fail(Code::kUnsupported, "input {} has rank {}; the limit is {}", quote(name), type.rank(), kMaxRank);
  for (const Dim& dim : type.shape)
    if (dim.is_constant() && dim.value() < 0)
      fail(Code::kInvalidModel, "input {} is {}, with a negative size", quote(name), type);
  const ValueId id = count_of(graph_.values);
  graph_.values.push_back({std::move(type), kNoNode});
  graph_.inputs.push_back({std::move(name), id});
  return {*this, id};
}

void Builder::output(std::string name, Value value) { graph_.outputs.push_back({std::move(name), local(value).id()}); }

Graph Builder::finish() { return std::move(graph_); }

Values Builder::append(Op op, const Values& inputs, const Types& results) {
  poll_interruption();
  Node node{std::move(op), {}, {}, layers_};
  node.inputs.reserve(inputs.size());
  for (const Value input : inputs) node.inputs.push_back(input.id());
  Values outputs;
  for (const TensorType& type : results) {
    if (type.rank() > kMaxRank)
      fail(Code::kUnsupported, "a tensor has rank {}; the limit is {}", type.rank(), kMaxRank);
    node.outputs.push_back(count_of(graph_.values));
    outputs.emplace_back(*this, node.outputs.back());
    graph_.values.push_back({type, count_of(graph_.nodes)});
  }
  graph_.nodes.push_back(std::move(node));
  return outputs;
}

Values Builder::add_node(Op op, const Values& inputs) {
  Values operands;
  Types types;
  for (const Value input : inputs) {
    operands.push_back(local(input));
    types.push_back(input.type());
  }
  std::vector<ShapeCheck> checks;
  Inference inference(std::move(types), checks);
  const Types results = op.infer(inference);
  add_checks(std::move(checks));

  if (folding_ == Folding::kOn && results.size() == 1)
    if (std::optional<Op> folded = fold(op, operands, results[0])) return append(std::move(*folded), {}, results);
  return append(std::move(op), operands, results);
}

Value Builder::add(Op op, const Values& inputs) {
  const Values results = add_node(std::move(op), inputs);
  TEMPER_CHECK(results.size() == 1);
  return results[0];
}

Values Builder::inline_graph(const Graph& graph, const Values& inputs) {
  TEMPER_CHECK(inputs.size() == graph.inputs.size());
  for (const ShapeCheck& check : graph.checks) add_checks({check});
  const std::vector<std::string> outer_layers = layers_;
  Values renamed(graph.values.size());
  for (size_t i = 0; i < inputs.size(); ++i) renamed[graph.inputs[i].value] = inputs[i];
  for (const Node& node : graph.nodes) {
    Values operands;
    for (const ValueId input : node.inputs) operands.push_back(renamed[input]);
    layers_ = node.layers.empty() ? outer_layers : node.layers;
    const Values results = add_node(node.op, operands);
    for (size_t i = 0; i < results.size(); ++i) renamed[node.outputs[i]] = results[i];
  }
  layers_ = outer_layers;
  Values outputs;
  for (const Port& output : graph.outputs) outputs.push_back(renamed[output.value]);
  return outputs;
}

void Builder::credit_layers(Value value, const std::vector<std::string>& layers) {
  // A chain of 100,000 nodes that folds into one must not take quadratic time.
  constexpr size_t kMaxLayers = 64;
  if (&value.builder() != this || value.producer() == nullptr) return;
  std::vector<std::string>& credited = graph_.nodes[graph_.values[value.id()].producer].layers;
  for (const std::string& layer : layers)
    if (credited.size() < kMaxLayers && std::find(credited.begin(), credited.end(), layer) == credited.end())
      credited.push_back(layer);
}

Dim Builder::fresh_symbol(Interval bounds) {
  Builder* outermost = this;
  while (outermost->parent_ != nullptr) outermost = outermost->parent_;
  return Dim::symbol(text("${}", outermost->next_symbol_++), bounds);
}

Dim Builder::to_dim(Value x, Interval bounds) {
  if (element_count(x.shape()) != 1) fail(Code::kInvalidModel, "one integer is needed, but the tensor is {}", x.type());
  return to_dims(x, bounds)[0];
}

std::vector<Dim> Builder::to_dims(Value x, Interval bounds) {
  if (is_float(x.dtype())) fail(Code::kInvalidModel, "integers are needed, but the tensor is {}", x.type());
  if (std::optional<std::vector<Dim>> known = x.dims()) return *known;
  const Dim count = element_count(x.shape());
  if (!count.is_constant() || count.value() > 4 * kMaxDimsElements)
    fail(Code::kUnsupported, "a list of sizes must have a small fixed length, but is {}", x.type());

  const Value flat = cast(reshape(x, {count}), DType::kI64);
  std::vector<Dim> result;
  for (int64_t i = 0; i < count.value(); ++i) {
    // A list that is put together from known and unknown parts keeps the known ones.
    Value part = x;
    int64_t position = i;
    while (part.produced_by<Concat>() != nullptr && part.rank() == 1) {
      const Value whole = part;
      for (int k = 0; position >= (part = whole.operand(k)).dim(0).value(); ++k) position -= part.dim(0).value();
    }
    if (const std::optional<std::vector<Dim>> known = part.dims()) {
      result.push_back(known->at(position));
      continue;
    }
    const auto key = std::tuple(local(part).id(), position, bounds.min, bounds.max);
    if (!read_dims_.contains(key)) {
      read_dims_[key] = fresh_symbol(bounds);
      add(ReadDim{read_dims_[key]}, {reshape(slice(flat, 0, i, 1), {})});
    }
    result.push_back(read_dims_[key]);
  }
  return result;
}

void Builder::add_checks(std::vector<ShapeCheck> checks) {
  for (ShapeCheck& check : checks) {
    if (check.must_be_zero == 0 || !known_checks_.insert(check.must_be_zero.str()).second) continue;
    constexpr std::string_view kPlace = "node ";
    if (!layers_.empty() && !check.message.starts_with(kPlace))
      check.message = text("{}{}: {}", kPlace, quote(layers_[0]), check.message);
    graph_.checks.push_back(std::move(check));
  }
}

void Builder::require_equal(const Dim& a, const Dim& b, std::string_view message) {
  if (a != b) require({a - b, std::string(message), {a, b}});
}

void Builder::require_at_most(const Dim& a, const Dim& b, std::string_view message) {
  if (!provably(temper::less_equal(a, b))) require({temper::max(a - b, 0), std::string(message), {a, b}});
}

void Builder::require(ShapeCheck check) {
  std::vector<ShapeCheck> undecided;
  Inference({}, undecided).require(std::move(check));
  add_checks(std::move(undecided));
}

}  // namespace temper

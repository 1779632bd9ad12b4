// The builder's subgraphs: capturing values, and the types of what control flow gives.
#include <algorithm>

#include "ir/builder.h"

namespace temper {
namespace {

// Subgraphs are walked recursively. Real models nest a handful deep.
constexpr int kMaxDepth = 64;

/// The symbols that get their values inside `graph`, and so mean nothing outside it.
SymbolNames own_symbols(const Graph& graph, const SymbolNames& outer) {
  SymbolNames names;
  for (const Node& node : graph.nodes) names.merge(bound_symbols(graph, node));
  std::erase_if(names, [&](const std::string& name) { return outer.contains(name); });
  return names;
}

SymbolNames input_symbols(const Graph& graph) {
  SymbolNames names;
  for (const TensorType& type : graph.input_types())
    for (const Dim& dim : type.shape) add_symbols(dim, names);
  return names;
}

bool mentions_any(const Dim& dim, const SymbolNames& names) {
  bool found = false;
  dim.for_each_symbol([&](const Atom& symbol) { found |= names.contains(symbol.name); });
  return found;
}

}  // namespace

std::unique_ptr<Builder> Builder::subgraph() {
  if (depth_ >= kMaxDepth) fail(Code::kUnsupported, "control flow is nested more than {} deep", kMaxDepth);
  auto child = std::make_unique<Builder>(folding_);
  child->parent_ = this;
  child->depth_ = depth_ + 1;
  child->layers_ = layers_;
  return child;
}

Value Builder::local(Value x) {
  if (&x.builder() == this) return x;
  TEMPER_CHECK(parent_ != nullptr);
  // What is known stays known, so that it folds inside too. A constant's memory is shared.
  if (x.constant() != nullptr || x.produced_by<Dims>() != nullptr) return append(x.producer()->op, {}, {x.type()})[0];
  const auto [entry, is_new] = captured_.emplace(parent_->local(x).id(), count_of(graph_.values));
  if (is_new) graph_.values.push_back({x.type(), kNoNode});
  return {*this, entry->second};
}

GraphRef Builder::finish_subgraph(const Values& captures) {
  for (const Value capture : captures) graph_.inputs.push_back({"", local(capture).id()});
  return std::make_shared<const Graph>(remove_dead_nodes(finish()));
}

Values Builder::add_if(Value condition, Builder& then_branch, Builder& else_branch) {
  std::set<ValueId> captured;
  for (const Builder* branch : {&then_branch, &else_branch}) {
    TEMPER_CHECK(branch->parent_ == this && branch->graph_.inputs.empty());
    for (const auto& [outer, inner] : branch->captured_) captured.insert(outer);
  }
  Values inputs;
  for (const ValueId id : captured) inputs.emplace_back(*this, id);
  If op{then_branch.finish_subgraph(inputs), else_branch.finish_subgraph(inputs), {}};

  const SymbolNames outer = input_symbols(*op.then_branch);
  SymbolNames inner = own_symbols(*op.then_branch, outer);
  inner.merge(own_symbols(*op.else_branch, outer));
  op.results = op.then_branch->output_types();
  const Types others = op.else_branch->output_types();
  if (others.size() != op.results.size())
    fail(Code::kInvalidModel, "one branch has {} outputs and the other {}", op.results.size(), others.size());
  for (size_t i = 0; i < others.size(); ++i) {
    TensorType& result = op.results[i];
    if (result.dtype != others[i].dtype || result.rank() != others[i].rank())
      fail(result.dtype != others[i].dtype ? Code::kInvalidModel : Code::kUnsupported,
           "one branch gives {} and the other {}, and which of them runs depends on the data", result, others[i]);
    for (int axis = 0; axis < result.rank(); ++axis)
      if (result.dim(axis) != others[i].dim(axis) || mentions_any(result.dim(axis), inner))
        result.shape[axis] = fresh_symbol();
  }
  inputs.insert(inputs.begin(), reshape(condition, {}));
  return add_node(op, inputs);
}

Values Builder::add_loop(Value max_trips, Value condition, const Values& states, Builder& body) {
  TEMPER_CHECK(body.parent_ == this && body.graph_.inputs.size() == states.size() + 1);
  if (body.graph_.outputs.size() <= states.size())
    fail(Code::kInvalidModel, "the body has {} outputs, but must give a condition and {} states",
         body.graph_.outputs.size(), states.size());
  Values captures;
  for (const auto& [outer, inner] : body.captured_) captures.emplace_back(*this, outer);
  Loop op{body.finish_subgraph(captures), count_of(states), {}};
  const Types takes = op.body->input_types();
  const Types gives = op.body->output_types();

  SymbolNames varying;
  for (size_t i = 0; i < states.size(); ++i)
    for (int axis = 0; axis < std::min(states[i].rank(), takes[i + 1].rank()); ++axis)
      if (takes[i + 1].dim(axis) != states[i].dim(axis)) add_symbols(takes[i + 1].dim(axis), varying);
  varying.merge(own_symbols(*op.body, input_symbols(*op.body)));

  const Dim trips = gives.size() > states.size() + 1 ? fresh_symbol() : Dim(0);
  for (size_t i = 1; i < gives.size(); ++i) {
    const bool is_state = i <= states.size();
    TensorType result = is_state ? takes[i] : gives[i];
    for (Dim& size : result.shape)
      if (mentions_any(size, varying)) size = fresh_symbol();
    if (!is_state) result.shape.insert(result.shape.begin(), trips);
    op.results.push_back(std::move(result));
  }
  Values inputs = {reshape(max_trips, {}), reshape(condition, {})};
  inputs.insert(inputs.end(), states.begin(), states.end());
  inputs.insert(inputs.end(), captures.begin(), captures.end());
  return add_node(op, inputs);
}

}  // namespace temper

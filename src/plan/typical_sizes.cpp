#include "plan/typical_sizes.h"

#include <algorithm>

#include "ir/ops.h"
#include "loop/problem.h"
#include "plan/size_search.h"

namespace temper {
namespace {

// What models are most often run at: one item, an image of 224 pixels a side, a sequence of 128.
int64_t usual_size(int axis, int rank) { return axis == 0 && rank > 1 ? 1 : rank == 4 && axis >= 2 ? 224 : 128; }

/// The most to guess for each open size of a shape. With many of them, the usual sizes would exceed any memory.
int64_t largest_guess(const Shape& shape) {
  constexpr int kMostElementsLog2 = 24;
  const auto open = std::ranges::count_if(shape, [](const Dim& size) { return !size.is_constant(); });
  return open <= 4 ? Interval::kHighest : int64_t{1} << (kMostElementsLog2 / open);
}

void guess(const Dim& dim, int64_t size, Bindings& sizes) {
  dim.for_each_symbol([&](const Atom& symbol) {
    // A symbol that can be negative is a start or a step, not a size.
    const int64_t wanted = symbol.bounds.min < 0 ? 1 : size;
    if (!symbol.name.starts_with('@'))
      sizes.emplace(symbol.name, std::max(std::min(wanted, symbol.bounds.max), symbol.bounds.min));
  });
}

void guess_inner_sizes(const Graph& graph, Bindings& sizes) {
  constexpr int64_t kUsualCount = 64;
  for (const ValueInfo& value : graph.values)
    for (const Dim& dim : value.type.shape) guess(dim, std::min(kUsualCount, largest_guess(value.type.shape)), sizes);
  for (const Node& node : graph.nodes) {
    if (const auto* read = node.op.as<ReadDim>()) guess(read->symbol, kUsualCount, sizes);
    if (node.op.is<Step>()) continue;
    node.op.read_fields([&](std::string_view, FieldRef field) {
      if (auto* const* subgraph = std::get_if<GraphRef*>(&field)) guess_inner_sizes(***subgraph, sizes);
    });
  }
}

}  // namespace

Bindings complete_typical_sizes(const Graph& graph, const Bindings& given) {
  Bindings sizes = given;
  for (const TensorType& type : graph.input_types())
    for (int axis = 0; axis < type.rank(); ++axis)
      guess(type.dim(axis), std::min(usual_size(axis, type.rank()), largest_guess(type.shape)), sizes);
  guess_inner_sizes(graph, sizes);
  return sizes.empty() ? sizes : fit_sizes_to_graph(graph, sizes, given);
}

Bindings input_sizes(const Graph& graph, const Bindings& sizes) {
  Bindings result;
  for (const TensorType& type : graph.input_types())
    for (const Dim& dim : type.shape)
      dim.for_each_symbol([&](const Atom& symbol) { result[symbol.name] = sizes.at(symbol.name); });
  return result;
}

bool has_all(const Bindings& sizes, const SymbolNames& names) {
  return std::all_of(names.begin(), names.end(), [&](const std::string& name) { return sizes.contains(name); });
}

bool has_negative_size(const Problem& problem, const Bindings& sizes) {
  return std::ranges::any_of(problem.body->values, [&](const ValueInfo& value) {
    return std::ranges::any_of(evaluate(value.type.shape, sizes), [](int64_t size) { return size < 0; });
  });
}

bool satisfies_checks(const Graph& graph, const Bindings& sizes) {
  return std::all_of(graph.checks.begin(), graph.checks.end(), [&](const ShapeCheck& check) {
    return check.must_be_zero.substitute(sizes).constant().value_or(0) == 0;
  });
}

}  // namespace temper

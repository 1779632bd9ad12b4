// Giving up as little reduced precision as it takes to meet a bound on the outputs' error.
#pragma once

#include <functional>
#include <vector>

#include "passes/precision/samples.h"

namespace temper {

/// The relative error of floats, and for other types the share of the elements that differ.
double output_error(const Tensor& actual, const Tensor& expected);

/// The graph with reduced precision everywhere but in the nodes that are marked.
using ReducePrecision = std::function<Graph(const std::vector<bool>& is_spared)>;

struct BudgetChoice {
  std::vector<bool> is_spared;  ///< For each node.
  double error = 0;
  double error_without_sparing = 0;
};

/// Splits the graph into runs of neighbouring layers, measures the error that each causes on its own, and spares the
/// worst until no output of any sample is further than `max_error` from `expected`. Throws if even sparing all fails.
BudgetChoice meet_error_budget(const Graph& graph, const ReducePrecision& reduce, const Samples& samples,
                               const SampleList& expected, double max_error);

}  // namespace temper

// Looking at the values inside a graph. A probe is a few nodes that summarise a value where it is computed, so that the
// activations never have to be held all at once.
#pragma once

#include <functional>
#include <vector>

#include "ir/builder.h"
#include "passes/precision/samples.h"

namespace temper {

/// Adds the nodes that summarise `value`, which is `id` in the probed graph, and returns their results.
using Probe = std::function<Values(Builder& b, ValueId id, Value value)>;

struct ProbedGraph {
  Graph graph;                    ///< Its outputs are only the probes' results.
  std::vector<int> first_output;  ///< For each value of the original, where its results start, or -1 if it has none.
};

/// Offers the probe each float input and each float result of a node that is not a constant. Subgraphs are not entered.
ProbedGraph with_probes(const Graph& graph, const Probe& probe);

/// The largest finite magnitude in `x`, as an f32 scalar.
Value finite_peak(Builder& b, Value x);

/// For each value, the largest finite magnitude that it has in any sample; 0 for constants and for other types than
/// f32.
std::vector<double> measure_peaks(const Graph& graph, const Samples& samples);

}  // namespace temper

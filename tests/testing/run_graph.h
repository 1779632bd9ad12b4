// Checking a back end against the reference evaluator, on graphs written as text.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "backends/device.h"
#include "ir/reference/evaluate.h"

namespace temper::testing {

struct GraphCase {
  /// The values of the graph's symbols, for each run of the one plan. It is planned for the first.
  std::vector<Bindings> sizes = {{}};
  /// Inputs of these names become random constants, as weights are.
  std::vector<std::string> weights;
  /// For a single run. By default floats are random in [-1, 1) and integers in [0, 9].
  std::optional<Tensors> inputs;
  /// The largest relative error. By default 1e-5, or 3e-3 if the graph has f16 in it and 2e-2 if bf16.
  std::optional<double> tolerance;
  bool allow_tf32 = false;
};

/// The graph with the inputs of these names made random constants.
Graph with_weights(const Graph& graph, const std::vector<std::string>& weights);

/// Plans the graph as it is, untuned and without passes, and expects the reference's results.
void expect_matches_reference(const std::shared_ptr<Device>& device, std::string_view graph_text,
                              const GraphCase& options = {});

/// The same for every configuration that `tactic` proposes for the graph's steps, or for `most` of them, evenly spread.
/// It is a failure if the tactic has none that runs.
void expect_tactic_matches_reference(const std::shared_ptr<Device>& device, std::string_view tactic,
                                     std::string_view graph_text, const GraphCase& options = {}, int most = 1000);

}  // namespace temper::testing

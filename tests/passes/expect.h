// Checking passes on graphs written as text. Every check also runs the graph before and after on the reference
// evaluator, with random inputs and each symbol at 3. An input whose name starts with `w` becomes a random constant.
#pragma once

#include <string>
#include <string_view>

#include "ir/reference/evaluate.h"
#include "passes/pipeline.h"

namespace temper::testing {

Graph graph_with_weights(std::string_view text);
/// Floats are in [-range, range), and integers 0 or 1.
Tensors random_inputs(const Graph& graph, double range = 1, std::uint64_t seed = 0);
void expect_same_results(const Graph& before, const Graph& after, double tolerance = 1e-5, double range = 1);

/// The operators in order, apart from constants and reshapes, each followed by its type if that is not f32.
std::string outline(const Graph& graph);

/// The rule of that name, with constant folding and the merging of views to tidy up after it, turns `before` into
/// `after`. The order of independent nodes does not matter.
void expect_rewrite(std::string_view rule, std::string_view before, std::string_view after);
/// The rule of that name leaves the graph alone.
void expect_no_rewrite(std::string_view rule, std::string_view graph);

/// The whole pipeline gives a graph with that outline, which is returned.
Graph expect_optimised(std::string_view before, std::string_view expected_outline, const PassOptions& options = {},
                       double range = 1);

}  // namespace temper::testing

// Checking fusion and lowering against the reference evaluator.
#pragma once

#include <string_view>
#include <vector>

#include "ir/reference/evaluate.h"
#include "loop/problem.h"

namespace temper::testing {

/// Keeps every attention.
Graph fuse_all(const Graph& graph);

/// Expects `fused` to have the form that `fuse` promises and the results of `graph`, and each way of running each of
/// its steps (the program, that program specialised, the views with the epilogue) to give the results of the step's
/// body.
void expect_faithful(const Graph& graph, const Graph& fused, const Tensors& inputs);

struct Fused {
  Graph graph;
  std::vector<Problem> steps;

  /// Of a graph that has exactly one step.
  const Problem& step() const;
  const loop::Program& program() const { return step().program.value(); }
  /// The kinds of the steps, with spaces between.
  std::string kinds() const;
};

/// Fuses a graph, and does `expect_faithful` on random inputs for each of the `sizes`.
Fused fuse_and_check(std::string_view graph_text, const std::vector<Bindings>& sizes = {{}});

}  // namespace temper::testing

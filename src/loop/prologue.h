// A step that computes a GEMM's one row of activations, such as a norm, as the prologue of that GEMM. Each of the
// kernel's blocks repeats it, which costs less than a kernel of its own.
//
// The joint step's body is that of the prologue and then that of the GEMM. Its form is a `PrimitiveProblem`, which only
// tactics that know of prologues take.
#pragma once

#include <functional>
#include <optional>

#include "loop/problem.h"

namespace temper::loop {

/// The GEMM of a body that computes its activations. Otherwise null.
const Node* gemm_after_prologue(const Graph& body);

/// Both halves have the step's inputs, and the numbers of its checks.
struct PrologueAndGemm {
  /// Its program has no parallel axis, and one reduced axis, along which it stores its one output.
  Problem prologue;
  /// Has that output as one more input.
  Problem gemm;
};

/// Nothing if the step is of another kind, or if the prologue is not such a program.
std::optional<PrologueAndGemm> split_prologue(const Problem& problem);

/// For the result of `fuse`. A step becomes a prologue if all its readers can have it as one. `takes` says whether the
/// back end can run a joint step, which is a node of the graph that it is given.
Graph with_prologues(Graph steps, const std::function<bool(const Graph& graph, const Node& step)>& takes);

}  // namespace temper::loop

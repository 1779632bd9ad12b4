// From the body of a step, as fusion made it, to loop programs.
#pragma once

#include "ir/graph.h"
#include "ir/ops.h"
#include "loop/program.h"

namespace temper::loop {

/// The first node that is a GEMM, a reduction, an attention or a primitive with a step to itself. May be null.
const Node* find_anchor(const Graph& body);

/// A `Scatter`, `Scan`, `Sort`, `Suppress`, `Recurrence` or `Dft`.
bool is_lone_primitive(const Op& op);

/// A bitcast from or to a type that registers hold widened. Its bits only exist in memory, so it has a step to itself.
bool is_bitcast_in_memory(const Graph& graph, const Node& node);

/// The whole step. Its anchor, if it has one, is a GEMM or a reduction.
Program lower_step(const Step& step);

/// What follows the step's GEMM. The first `batch_axes` axes of the GEMM's result make the batch.
Program lower_epilogue(const Step& step, int batch_axes);

}  // namespace temper::loop

// Dead code within tensors.
#pragma once

#include "passes/rewrite.h"

namespace temper {

/// Where only a slice of a tensor is ever read, computes only that slice, as far back as the operators work row by
/// row. A classifier that reads one token then runs the end of its last layer on that token alone.
Graph skip_unused_rows(Graph graph, RewriteGate& gate);

}  // namespace temper

// Choosing the order of axes across the graph, so that transposes cancel.
#pragma once

#include "passes/rewrite.h"

namespace temper {

/// Maps, reductions, slices and their like work in any order of axes. Each connected group of them takes the order that
/// leaves the fewest elements to transpose at its border. Nodes that change order get transposes around them, which
/// `transpose_rules` then cancel.
Graph choose_layouts(Graph graph, RewriteGate& gate);

}  // namespace temper

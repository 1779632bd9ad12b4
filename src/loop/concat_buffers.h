// Concatenations of channels whose parts have other readers too, as in dense blocks, U-Nets and YOLOs.
//
// Each part is stored once, at its place in the widest concatenation that has it. Its other readers, and narrower
// concatenations of neighbouring parts, get a slice of that buffer. So nothing is copied.
#pragma once

#include <vector>

#include "ir/graph.h"

namespace temper::loop {

/// Rewrites those readers as slices of a `PartialConcat`. An input of one is then used only by others, and by one
/// `Concat`, which must be placed. `graph` has no dead nodes.
Graph with_concat_buffers(Graph graph);

/// For each value, how many `PartialConcat`s it is an input of.
std::vector<int> partial_concat_uses(const Graph& graph);

}  // namespace temper::loop

// Proofs, over a graph, that running things together changes no result. They hold for all inputs that are not empty,
// and read no weights. "Cannot tell" counts as dependent.
#pragma once

#include <optional>
#include <string>

#include "ir/graph.h"

namespace temper {

/// The claim: if the inputs of several runs are concatenated along their first axes, the outputs are those of the runs,
/// concatenated in the same way. Returns what stands in the way of a proof, or nothing.
std::optional<std::string> obstacle_to_batching(const Graph& graph);

/// The claim: if the inputs are padded with zeros at the end of each axis whose size is the symbol `length`, each
/// output starts, along every axis, with what it would have been. Returns what stands in the way, or nothing.
std::optional<std::string> obstacle_to_padding(const Graph& graph, const std::string& length);

/// Whether something in the graph may be a mask along `length`. If so, whether padding matters depends on the values in
/// the mask and on rounding, as when a large number is subtracted before a softmax, so only running it can tell.
bool has_mask(const Graph& graph, const std::string& length);

}  // namespace temper

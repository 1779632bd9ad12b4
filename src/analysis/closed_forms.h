// Closed forms of integer tensors: each element as an expression in its position. Exporters build indices such as
// `item * length + token` from iotas and sizes, and a proof has to see through that to know what a gather reads.
#pragma once

#include <optional>
#include <vector>

#include "ir/graph.h"

namespace temper {

/// For each value of a graph, in terms of `positions_in` its shape. A bool is 0 or 1.
using ClosedForms = std::vector<std::optional<Dim>>;

/// Subgraphs are not entered.
ClosedForms find_closed_forms(const Graph& graph);

/// The symbols of `Reindex::position`, bounded by the shape.
std::vector<Dim> positions_in(const Shape& shape);
/// `form` with these values for the positions.
Dim form_at(const Dim& form, const std::vector<Dim>& positions);

}  // namespace temper

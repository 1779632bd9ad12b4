// How the axes of a node's operands reach its result, and what else the proofs of independence share.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ir/graph.h"

namespace temper {

/// In an `AxisFlow`: an element of the result may depend on any position along this axis of the operand.
inline constexpr int kMixed = -1;

/// For each axis of each operand, the axis of the result that it is carried to, or `kMixed`. Along a carried axis, each
/// position of the result depends only on the same position of the operand (or its only one, if it is broadcast), and
/// not on the position's index.
using AxisFlow = std::vector<Axes>;

/// Nothing for sources, reshapes, reindexes, scatters, and the control operators.
std::optional<AxisFlow> axis_flow(const Graph& graph, const Node& node);

/// Thrown inside a proof, and caught at its top.
struct Obstacle {
  std::string reason;
};

/// Runs `prove`, and puts the node's name in front of an obstacle that it throws.
void prove_node(const Node& node, const std::function<void()>& prove);
/// Runs `prove`, and returns the reason of the `Obstacle` that it throws, if any.
std::optional<std::string> obstacle_to(const std::function<void()>& prove);

/// A copy, for reading only, in which no input is empty. That removes the special cases that importers emit for sizes
/// of 0. `replaced` gives some of the inputs' symbols other values. Unlike `substitute_symbols`, it folds nothing.
Graph assume_not_empty(const Graph& graph, std::map<std::string, Dim> replaced = {});

/// `a / b`, if there is provably no remainder.
std::optional<Dim> exact_quotient(const Dim& a, const Dim& b);
/// The product of the sizes before `axis`.
Dim count_before(const Shape& shape, int axis);
/// The axes whose sizes depend on the symbol.
Axes axes_with(const Shape& shape, std::string_view symbol);
/// Whether a size among the operator's own fields depends on the symbol. Subgraphs are not entered.
bool has_field_with(const Op& op, std::string_view symbol);

}  // namespace temper

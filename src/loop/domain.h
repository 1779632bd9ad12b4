// The loops of a step, and the values that are computed once at each of their points.
//
// A GEMM or a reduction, the step's anchor, sets the loops. Its result, and whatever follows from that inside the
// step, cannot be computed at a position of the consumer's choosing: each has a placement, the one element that it
// holds at a point of the loops. Fusion and lowering both ask this class, so that what one accepts the other can do.
#pragma once

#include <optional>
#include <unordered_map>

#include "ir/graph.h"
#include "loop/position.h"

namespace temper::loop {

/// Every element of the value is at exactly one point of the loops.
struct Placement {
  Position position;
  bool is_inner = false;  ///< The points are those of the reduced axes too.
};

class Domain {
 public:
  /// The variables are those that `variables_over` gives for this stem.
  static constexpr std::string_view kVariableStem = "d";

  /// A parallel loop over each axis of `shape`, apart from the `reduced` ones.
  explicit Domain(Shape shape, Axes reduced = {});
  /// The loops of a GEMM or a reduction, with its result placed.
  static Domain of_anchor(const Graph& graph, const Node& anchor);

  const Shape& shape() const { return shape_; }
  const Axes& reduced_axes() const { return reduced_; }
  Shape parallel_shape() const;
  Shape reduced_shape() const { return permute(shape_, reduced_); }
  /// The current point, in a tensor of `shape()`.
  const Position& point() const { return point_; }

  /// Null for a value that does not follow from an anchor.
  const Placement* find(ValueId value) const;
  /// Places the result of a node that follows from placed values, or of another reduction over the same loops.
  /// Returns false, and changes nothing, if the node needs elements from other points.
  bool try_place(const Graph& graph, const Node& node);

 private:
  std::optional<Placement> placement_of(const Graph& graph, const Node& node) const;
  std::optional<Placement> after_map(const Graph& graph, const Node& node) const;
  std::optional<Placement> after_reduce(const Graph& graph, const Node& node) const;
  std::optional<Placement> spread(const Placement& placement, const Shape& from, const Shape& to) const;
  bool varies_inside(const Dim& coordinate) const;

  Shape shape_;
  Axes reduced_;
  Position point_;
  std::unordered_map<ValueId, Placement> placements_;
};

/// A matmul or a convolution.
bool is_gemm(const Op& op);

}  // namespace temper::loop

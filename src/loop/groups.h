// Dividing a graph into the groups of nodes that become steps, in two sweeps.
//
// The forward sweep gives each GEMM and reduction the nodes that can follow from it in its own loops. The backward
// sweep settles every other node: it is computed inside each of its consumers, or stored by the first of them, or gets
// a group of its own.
#pragma once

#include <compare>
#include <cstdint>
#include <limits>
#include <set>
#include <vector>

#include "ir/graph.h"
#include "loop/fusion.h"
#include "loop/views.h"

namespace temper::loop {

/// When a group runs. Each group only needs what comes at an earlier turn, which is why there are no cycles.
struct Turn {
  static constexpr NodeId kLast = std::numeric_limits<NodeId>::max();
  NodeId anchor = kLast;  ///< The group's own anchor, or one that it has to precede.
  NodeId root = kLast;    ///< For a group without an anchor: its last node.

  auto operator<=>(const Turn&) const = default;
};

struct Group {
  enum class Kind : std::uint8_t {
    kLoop,          ///< With or without reductions.
    kGemm,          ///< A matmul or a convolution, and its epilogue.
    kLone,          ///< A step of one node, with its operands.
    kHost,          ///< One node, which stays as it is.
    kPlacedConcat,  ///< A concatenation, or some of one, whose parts are written into place.
  };
  Kind kind = Kind::kLoop;
  Turn turn;
  NodeId leader = kNoNode;  ///< The anchor, or else the root.
  /// In the graph's order. A node that is cheap may be in many groups. Constants are in none.
  std::vector<NodeId> nodes;
  /// How the leader reads each of its inputs, in all but a loop. These movements are not among `nodes`.
  std::vector<InPlaceRead> operands;
  std::vector<ValueId> outputs;  ///< Ascending.
  Shape output_strides;
  /// The reduction has too few outputs to fill the device, so elementwise work after it is better done by another step.
  bool is_starved = false;
};

inline constexpr int kNoGroup = -1;

/// What the forward sweep finds for a node.
struct Membership {
  int group = kNoGroup;
  /// Equal for the members of a group that are computed at the same offsets, and `kAtPoint` for those of the loops.
  std::uint64_t position = 0;
};
inline constexpr std::uint64_t kAtPoint = 0;

struct Anchors {
  std::vector<Group> groups;        ///< Only their kinds, turns, leaders and `is_starved` are set.
  std::vector<Membership> members;  ///< For each node.
};

/// `graph` has no composites but GEMMs and attention, and no dead nodes. The nodes that are `unfused` join no anchor
/// and no consumer.
Anchors grow_anchors(const Graph& graph, const std::set<NodeId>& unfused);

/// The groups in the order in which they run. A value that is needed in memory and is no group's output is an input,
/// a constant, or a reshape of a value that is in memory.
std::vector<Group> find_groups(const Graph& graph, const std::set<NodeId>& unfused, const FusionOptions& options);

}  // namespace temper::loop

// The forward sweep. A node can only join the latest anchor that it depends on, and only if all else that it needs is
// ready before that anchor. So a residual sum goes to the later of two convolutions, and no cycle can form.
#include <algorithm>
#include <map>

#include "ir/ops/partial_concat.h"
#include "loop/domain.h"
#include "loop/groups.h"
#include "loop/lower.h"
#include "support/interruption.h"

namespace temper::loop {
namespace {

constexpr int kMostFollowers = 64;
constexpr double kFewResults = 16;
constexpr double kLongReduction = 1 << 17;

std::optional<Group::Kind> anchor_kind(const Graph& graph, const Node& node) {
  const Op& op = node.op;
  if (op.is<Reduce>()) return Group::Kind::kLoop;
  if (is_gemm(op)) return Group::Kind::kGemm;
  if (op.is<Map>()) return is_bitcast_in_memory(graph, node) ? std::optional(Group::Kind::kLone) : std::nullopt;
  if (op.is<Attention>() || is_lone_primitive(op)) return Group::Kind::kLone;
  const bool is_free = is_movement(node) || op.is<Reindex>() || op.is<Constant>() || op.is<Dims>() || op.is<Iota>() ||
                       op.is<Concat>() || op.is<PartialConcat>() || op.is<Gather>();
  return is_free ? std::nullopt : std::optional(Group::Kind::kHost);
}

class Grower {
 public:
  Grower(const Graph& graph, const std::set<NodeId>& unfused)
      : graph_(graph), unfused_(unfused), ready_(graph.values.size(), kNoNode) {
    result_.members.resize(graph.nodes.size());
  }

  Anchors run() && {
    for (NodeId id = 0; id < count_of(graph_.nodes); ++id) {
      poll_interruption();
      const NodeId ready = visit(id);
      for (const ValueId output : graph_.nodes[id].outputs) ready_[output] = ready;
    }
    return std::move(result_);
  }

 private:
  struct Growth {
    std::optional<Domain> domain;
    int followers = 0;
  };

  // Returns the latest anchor that the node's results depend on.
  NodeId visit(NodeId id) {
    const Node& node = graph_.nodes[id];
    NodeId latest = latest_definition(node);
    for (const ValueId input : node.inputs) latest = std::max(latest, ready_[input]);

    const std::optional<Group::Kind> kind = anchor_kind(graph_, node);
    const bool is_reduction = kind == Group::Kind::kLoop;
    if ((!kind || is_reduction) && latest != kNoNode && try_follow(id, result_.members[latest].group)) return latest;
    if (!kind) return latest;
    if (is_reduction && !result_.groups.empty()) {
      const Group& previous = result_.groups.back();
      const bool is_sibling = previous.kind == Group::Kind::kLoop && latest < previous.leader;
      if (is_sibling && try_join(id, count_of(result_.groups) - 1)) return previous.leader;
    }
    start_group(id, *kind);
    return id;
  }

  NodeId latest_definition(const Node& node) const {
    NodeId latest = kNoNode;
    if (definitions_.empty()) return latest;
    for (const std::string& symbol : mentioned_symbols(graph_, node)) {
      if (const auto found = definitions_.find(symbol); found != definitions_.end())
        latest = std::max(latest, found->second);
    }
    return latest;
  }

  bool try_follow(NodeId id, int group) {
    const Node& node = graph_.nodes[id];
    const Group& target = result_.groups[group];
    const std::optional<Domain>& domain = growths_[group].domain;
    const auto is_at_hand = [&](ValueId input) {
      return ready_[input] < target.leader || domain->find(input) != nullptr;
    };
    if (!domain || !std::all_of(node.inputs.begin(), node.inputs.end(), is_at_hand)) return false;
    if (target.is_starved && typical_count(graph_.type(node.outputs[0]).shape) >= kLongReduction) return false;
    return try_join(id, group);
  }

  bool try_join(NodeId id, int group) {
    Growth& growth = growths_[group];
    const Node& node = graph_.nodes[id];
    if (unfused_.contains(id)) return false;
    if (!growth.domain || growth.followers == kMostFollowers || !growth.domain->try_place(graph_, node)) return false;
    ++growth.followers;

    const Domain& domain = *growth.domain;
    const Placement& placement = *domain.find(node.outputs[0]);
    std::uint64_t position = kAtPoint + 2 + id;
    if (!placement.is_inner && !domain.reduced_axes().empty()) {
      position = kAtPoint + 1;
    } else if (placement.position.offset == domain.point().offset) {
      position = kAtPoint;
    }
    result_.members[id] = {group, position};
    return true;
  }

  void start_group(NodeId id, Group::Kind kind) {
    const Node& node = graph_.nodes[id];
    result_.members[id].group = count_of(result_.groups);
    Group& group = result_.groups.emplace_back(Group{.kind = kind, .turn = {id}, .leader = id});
    Growth& growth = growths_.emplace_back();
    if (kind == Group::Kind::kHost) {
      for (const std::string& symbol : bound_symbols(graph_, node)) definitions_.insert_or_assign(symbol, id);
    }
    if (kind != Group::Kind::kLoop && kind != Group::Kind::kGemm) return;

    Domain domain = Domain::of_anchor(graph_, node);
    if (is_known_empty(domain.shape())) return;
    group.is_starved =
        typical_count(domain.parallel_shape()) < kFewResults && typical_count(domain.reduced_shape()) >= kLongReduction;
    growth.domain = std::move(domain);
  }

  const Graph& graph_;
  const std::set<NodeId>& unfused_;
  Anchors result_;
  std::deque<Growth> growths_;
  std::vector<NodeId> ready_;  // For each value, the latest anchor that it depends on.
  std::map<std::string, NodeId> definitions_;
};

}  // namespace

Anchors grow_anchors(const Graph& graph, const std::set<NodeId>& unfused) { return Grower(graph, unfused).run(); }

}  // namespace temper::loop

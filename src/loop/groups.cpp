// The backward sweep. When it reaches a node, every consumer has been settled and has said what it needs.
#include "loop/groups.h"

#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include "ir/ops.h"
#include "ir/ops/partial_concat.h"
#include "loop/concat_buffers.h"
#include "loop/costs.h"
#include "loop/position.h"
#include "support/hash.h"
#include "support/interruption.h"

namespace temper::loop {
namespace {

// These bound the size of a step, the depth of recursion in lowering, and the growth of index expressions.
constexpr int kMostEvaluationsInStep = 200;
constexpr int kMostPositionsInStep = 16;
constexpr int kMostReshuffles = 5;
constexpr int kMostOutputs = 8;
constexpr double kMostSiblingElements = 1 << 17;

// Computing an element this many times on average, as padding causes, is not yet waste.
constexpr double kHarmlessRepetition = 1.5;
// Below this many evaluations, any waste costs less than starting another step.
constexpr double kNegligibleEvaluations = 2048;
constexpr int kMostNegligibleCopies = 4;
constexpr int kMostCheapCopies = 32;
constexpr int kMostRepeatedOperations = 8;
constexpr double kShortestGatheredRow = 8;
// On an H200, 3.7 million strided reads took less time than a transpose step that avoids them.
constexpr double kFewestStridedReads = 1 << 22;
constexpr double kFewestStridedReadsOnCpu = 1 << 14;

constexpr int64_t kPartAlignmentBytes = 16;
// One loop tests every part at every element, so copies win when the parts are many and large.
constexpr int kManyParts = 5;
constexpr double kLargePart = 1 << 17;

// A group computes a value at some position.
struct Use {
  int group = kNoGroup;
  std::uint64_t position = kAtPoint;
  double evaluations = 0;
  int repeated_operations = 0;  // On the way here from the group's outputs.
  int reshuffles = 0;           // Operators on that way that bring divisions into the position.
  bool gathers_rows = false;    // It reads whole rows of the last axis, at places that are data.
};

struct Demand {
  std::vector<Use> uses;
  bool in_memory = false;
  Turn first_reader;  // Of the memory.
  bool is_used_at_home = false;
  bool leaves_home = false;  // Something outside the producer's group uses it.
};

// Uses that are alike become one, and those of a group are neighbours.
std::vector<Use> distinct(std::vector<Use> uses) {
  const auto key = [](const Use& use) { return std::pair(use.group, use.position); };
  std::stable_sort(uses.begin(), uses.end(), [&](const Use& a, const Use& b) { return key(a) < key(b); });
  std::vector<Use> result;
  for (const Use& use : uses) {
    if (result.empty() || key(result.back()) != key(use)) result.push_back(use);
    Use& kept = result.back();
    kept.evaluations = std::max(kept.evaluations, use.evaluations);
    kept.repeated_operations = std::max(kept.repeated_operations, use.repeated_operations);
    kept.gathers_rows |= use.gathers_rows;
    kept.reshuffles = std::max(kept.reshuffles, use.reshuffles);
  }
  return result;
}

bool has_aligned_parts(const Graph& graph, const Node& concat) {
  const TensorType& type = graph.type(concat.outputs[0]);
  const int axis = concat.op.as<Concat>()->axis;
  const Dim stride_bytes = dense_strides(type.shape)[axis] * dtype_size_bytes(type.dtype);
  Dim start;
  for (const ValueId part : concat.inputs) {
    if (!provably(divisible(start * stride_bytes, kPartAlignmentBytes))) return false;
    start += graph.type(part).dim(axis);
  }
  return true;
}

std::vector<bool> find_values_from_constants(const Graph& graph) {
  std::vector<bool> found(graph.values.size());
  for (const Node& node : graph.nodes) {
    const bool is_constant =
        node.op.is<Constant>() ||
        (!node.inputs.empty() && std::ranges::all_of(node.inputs, [&](ValueId input) { return found[input]; }));
    for (const ValueId output : node.outputs) found[output] = is_constant;
  }
  return found;
}

class Grouper {
 public:
  Grouper(const Graph& graph, Anchors anchors, const std::set<NodeId>& unfused, const FusionOptions& options)
      : graph_(graph),
        unfused_(unfused),
        options_(options),
        is_from_constants_(find_values_from_constants(graph)),
        groups_(std::move(anchors.groups)),
        members_(std::move(anchors.members)),
        is_cheap_(find_cheap_nodes(graph, members_)),
        use_counts_(use_counts(graph)),
        partial_uses_(partial_concat_uses(graph)),
        demands_(graph.values.size()),
        tallies_(groups_.size()) {
    for (NodeId id = 0; id < count_of(graph.nodes); ++id)
      for (const std::string& name : bound_symbols(graph, graph.nodes[id])) definitions_.emplace(name, id);
    for (const TensorType& type : graph.input_types())
      for (const Dim& size : type.shape)
        size.for_each_symbol([&](const Atom& symbol) { definitions_.erase(symbol.name); });
  }

  std::vector<Group> run() && {
    find_exits();
    for (const Port& output : graph_.outputs) demands_[output.value].in_memory = true;
    for (NodeId id = count_of(graph_.nodes) - 1; id >= 0; --id) {
      poll_interruption();
      if (members_[id].group != kNoGroup && !try_leave_group(id)) {
        settle_member(id);
      } else {
        settle_free_node(id);
      }
    }
    for (Group& group : groups_) {
      std::reverse(group.nodes.begin(), group.nodes.end());
      std::sort(group.outputs.begin(), group.outputs.end());
    }
    std::sort(groups_.begin(), groups_.end(), [](const Group& a, const Group& b) { return a.turn < b.turn; });
    return std::move(groups_);
  }

 private:
  struct Tally {
    int exits = 0;        // Members whose results were needed elsewhere after the forward sweep.
    int evaluations = 0;  // Nodes taken in, once for each position.
  };

  int home_of(ValueId value) const {
    const NodeId producer = graph_.values[value].producer;
    return producer == kNoNode ? kNoGroup : members_[producer].group;
  }

  void find_exits() {
    const auto note_use = [&](ValueId value, int by_group) {
      const int home = home_of(value);
      if (home == kNoGroup || home == by_group) return;
      if (!std::exchange(demands_[value].leaves_home, true)) ++tallies_[home].exits;
    };
    for (const Port& output : graph_.outputs) note_use(output.value, kNoGroup);
    for (NodeId id = 0; id < count_of(graph_.nodes); ++id) {
      for (const ValueId input : graph_.nodes[id].inputs) note_use(input, members_[id].group);
    }
  }

  // The last nodes of a group are better left to their consumers if that stores less.
  bool try_leave_group(NodeId id) {
    const int group = members_[id].group;
    const Node& node = graph_.nodes[id];
    if (groups_[group].leader == id || node.op.is<Reduce>()) return false;
    const Demand& demand = demands_[node.outputs[0]];
    if (demand.is_used_at_home || pinned_.contains(node.outputs[0])) return false;
    if (demand.in_memory && !node.op.is<Reshape>()) return false;

    const bool has_stored_operands = std::all_of(node.inputs.begin(), node.inputs.end(), [&](ValueId input) {
      return home_of(input) != group || demands_[input].leaves_home;
    });
    const bool is_computed_once = use_counts_[node.outputs[0]] == 1;
    if (!is_movement(node) && !is_widening_cast(graph_, node) && !is_dequantizing(graph_, node) &&
        !(has_stored_operands && is_cheap_[id] && is_computed_once)) {
      return false;
    }
    members_[id].group = kNoGroup;
    for (const ValueId input : node.inputs) demands_[input].leaves_home = true;
    return true;
  }

  void settle_member(NodeId id) {
    const auto [number, position] = members_[id];
    Group& group = groups_[number];
    const Node& node = graph_.nodes[id];
    group.nodes.push_back(id);
    for (const ValueId output : node.outputs) {
      // A kernel writes all the results of its operator.
      const bool is_one_of_several = group.kind == Group::Kind::kLone && node.outputs.size() > 1;
      if (demands_[output].in_memory || !demands_[output].uses.empty() || is_one_of_several) add_output(group, output);
    }

    if (id == group.leader && group.kind != Group::Kind::kLoop) {
      for (int operand = 0; operand < count_of(node.inputs); ++operand) {
        const Layout layout = unfused_.contains(id) ? Layout::kDense : layout_to_read(node, operand);
        group.operands.push_back(read_in_place(graph_, node.inputs[operand], layout));
        need_in_memory(group.operands.back().base, group.turn);
      }
    } else if (node.op.is<Reduce>()) {
      need(node.inputs[0], {number, kAtPoint, typical_count(graph_.type(node.inputs[0]).shape)});
    } else {
      need_operands(id, {number, position, typical_count(graph_.type(node.outputs[0]).shape)});
    }
  }

  Layout layout_to_read(const Node& node, int operand) const {
    const Layout layout = operand_layout(node.op, operand);
    if (layout == Layout::kChannelSlice && !(options_.reads_channel_slices && suits_channel_slice(graph_, node)))
      return Layout::kDense;
    if (layout == Layout::kMatrix && !options_.is_for_cpu && gains_from_aligned_copy(graph_, node, operand))
      return Layout::kDense;
    return layout;
  }

  void settle_free_node(NodeId id) {
    const Node& node = graph_.nodes[id];
    if (node.op.is<Constant>()) return;
    const ValueId value = node.outputs[0];
    Demand demand = std::move(demands_[value]);
    demand.uses = distinct(std::move(demand.uses));
    if (!demand.in_memory && demand.uses.empty()) return;

    if (is_buffer(node)) return place_parts(id, demand);
    const bool is_pinned = pinned_.contains(value);
    if (!is_pinned && node.op.is<Concat>() && try_place_parts(id, demand, false)) return;
    if (node.op.is<Map>() && burdens_an_epilogue(demand) && try_store_in_consumer(id, demand)) return;
    const bool is_inlined =
        (!demand.in_memory || node.op.is<Reshape>() || is_immediate(node)) && try_inline(id, demand.uses);
    if (is_inlined) demand.uses.clear();
    if (is_inlined && !demand.in_memory) return;

    if (is_pinned) {
      start_loop(id, demand);
    } else if (node.op.is<Reshape>()) {
      need_in_memory(node.inputs[0], first_turn(demand));
    } else if (!(node.op.is<Concat>() && try_place_parts(id, demand, true)) && !try_store_in_consumer(id, demand) &&
               !try_join_sibling(id, demand)) {
      start_loop(id, demand);
      sibling_ = {count_of(groups_) - 1, first_turn(demand)};
    }
  }

  // Whether fusing would add work to a GEMM's epilogue. Libraries can add a stored tensor there, but cannot compute
  // one.
  bool burdens_an_epilogue(const Demand& demand) const {
    return std::any_of(demand.uses.begin(), demand.uses.end(),
                       [&](const Use& use) { return groups_[use.group].kind == Group::Kind::kGemm; });
  }

  void need_in_memory(ValueId value, Turn reader) {
    Demand& demand = demands_[value];
    demand.in_memory = true;
    demand.first_reader = std::min(demand.first_reader, reader);
  }

  void need(ValueId value, const Use& use) {
    if (home_of(value) == use.group) {
      demands_[value].is_used_at_home = true;
    } else {
      demands_[value].uses.push_back(use);
    }
  }

  void need_operands(NodeId id, const Use& use) {
    const Node& node = graph_.nodes[id];
    const Shape& shape = graph_.type(node.outputs[0]).shape;
    for (int operand = 0; operand < count_of(node.inputs); ++operand) {
      const Shape& operand_shape = graph_.type(node.inputs[operand]).shape;
      Use next = use;
      if (node.op.is<Reshape>()) {
        next.reshuffles += static_cast<int>(squeezed(shape) != squeezed(operand_shape));
      } else if (!node.op.is<Map>() || operand_shape != shape) {
        const std::array<int, 2> edge = {id, operand};
        next.position = hash_bytes(edge.data(), sizeof(edge), use.position);
        next.reshuffles += static_cast<int>(node.op.is<Reindex>() && operand == 0);
        const auto* gather = node.op.as<Gather>();
        next.gathers_rows = gather != nullptr && operand == 0 && !shape.empty() && !gather->from.empty() &&
                            gather->from.back() == count_of(shape) - 1;
      }
      need(node.inputs[operand], next);
    }
  }

  void take_in(NodeId id, const Use& use) {
    std::vector<NodeId>& nodes = groups_[use.group].nodes;
    if (nodes.empty() || nodes.back() != id) nodes.push_back(id);
    tallies_[use.group].evaluations += 1 + count_of(graph_.nodes[id].inputs) / 3;
    need_operands(id, use);
  }

  bool has_room_for(const Use& use) const {
    return tallies_[use.group].evaluations < kMostEvaluationsInStep && use.reshuffles < kMostReshuffles;
  }

  bool has_room_for(const std::vector<Use>& uses) const {
    for (int at = 0; at < count_of(uses); ++at) {
      const bool is_crowded = at >= kMostPositionsInStep && uses[at - kMostPositionsInStep].group == uses[at].group;
      if (is_crowded || !has_room_for(uses[at])) return false;
    }
    return true;
  }

  // Through a transpose, each element of such a row costs a memory transaction of its own. Storing the transpose first
  // takes about as long as reading a quarter of the elements that way. On a CPU, the rows of overlapping windows gain
  // too.
  bool breaks_up_rows(const Node& node, const std::vector<Use>& uses, double count) const {
    const auto* transpose = node.op.as<Transpose>();
    if (transpose == nullptr || transpose->order.empty() || transpose->order.back() == count_of(transpose->order) - 1)
      return false;
    double gathered = 0;
    for (const Use& use : uses) {
      const bool is_repeated = use.reshuffles > 0 && use.evaluations > kHarmlessRepetition * count;
      gathered += use.gathers_rows || (options_.is_for_cpu && is_repeated) ? use.evaluations : 0;
    }
    return typical_count({graph_.type(node.outputs[0]).shape.back()}) >= kShortestGatheredRow &&
           gathered > std::max(count / 4, options_.is_for_cpu ? kFewestStridedReadsOnCpu : kFewestStridedReads);
  }

  bool try_inline(NodeId id, const std::vector<Use>& uses) {
    const Node& node = graph_.nodes[id];
    if (!is_immediate(node) && (unfused_.contains(id) || !has_room_for(uses))) return false;

    double evaluations = 0;
    int repeated_operations = 0;
    for (const Use& use : uses) {
      evaluations += use.evaluations;
      repeated_operations = std::max(repeated_operations, use.repeated_operations);
    }
    const double count = typical_count(graph_.type(node.outputs[0]).shape);
    if (breaks_up_rows(node, uses, count)) return false;
    const bool is_repeated = !is_immediate(node) && !is_movement(node) && evaluations > kHarmlessRepetition * count;
    if (is_repeated) {
      const bool is_negligible =
          (count == 1 || evaluations <= kNegligibleEvaluations) && uses.size() <= kMostNegligibleCopies;
      const bool is_cheap =
          is_cheap_[id] && repeated_operations < kMostRepeatedOperations && uses.size() <= kMostCheapCopies;
      if (!is_negligible && !is_cheap) return false;
    }
    for (Use use : uses) {
      use.repeated_operations += static_cast<int>(is_repeated);
      take_in(id, use);
    }
    return true;
  }

  Turn first_turn(const Demand& demand) const {
    Turn first = demand.first_reader;
    for (const Use& use : demand.uses) first = std::min(first, groups_[use.group].turn);
    return first;
  }

  // The first group that needs the value can store it for the others, if it computes each element exactly once.
  bool try_store_in_consumer(NodeId id, const Demand& demand) {
    const Turn first = first_turn(demand);
    std::vector<Use> uses = demand.uses;
    std::erase_if(uses, [&](const Use& use) { return groups_[use.group].turn != first; });
    if (uses.size() != 1 || uses[0].position != kAtPoint || first == demand.first_reader) return false;

    Group& group = groups_[uses[0].group];
    const bool can_store = group.kind == Group::Kind::kLoop && !group.is_starved && group.output_strides.empty() &&
                           group.outputs.size() < kMostOutputs;
    if (!can_store || unfused_.contains(id) || !has_room_for(uses[0])) return false;
    add_output(group, graph_.nodes[id].outputs[0]);
    take_in(id, uses[0]);
    return true;
  }

  // Whether the node and the group's leader are parts of one tensor, and the group runs once the node's sizes are
  // known and before it is needed.
  bool splits_with(const Group& group, NodeId id, const Demand& demand) const {
    const Node& node = graph_.nodes[id];
    const Node& leader = graph_.nodes[group.leader];
    return node.op.is<Slice>() && leader.op.is<Slice>() && node.inputs == leader.inputs && id < group.turn.anchor &&
           group.turn < first_turn(demand);
  }

  // Small tensors of one shape share the cost of starting, if one step needs them, as with the weights of an
  // interpolation, or if they split one tensor, as a decoder's new key and value do.
  bool try_join_sibling(NodeId id, const Demand& demand) {
    const auto [number, reader] = sibling_;
    if (number == kNoGroup) return false;
    Group& group = groups_[number];
    const bool has_same_reader = reader == first_turn(demand) && reader != Turn();
    if (!has_same_reader && !splits_with(group, id, demand)) return false;
    const ValueId value = graph_.nodes[id].outputs[0];
    const Shape& shape = graph_.type(value).shape;
    const Use use{number, kAtPoint, typical_count(shape)};
    if (shape != graph_.type(group.outputs[0]).shape || use.evaluations > kMostSiblingElements ||
        is_from_constants_[value] || is_from_constants_[group.outputs[0]] || group.outputs.size() >= kMostOutputs ||
        unfused_.contains(id) || unfused_.contains(group.leader) || !has_room_for(use))
      return false;
    add_output(group, value);
    take_in(id, use);
    return true;
  }

  void add_output(Group& group, ValueId value) {
    group.outputs.push_back(value);
    if (const auto found = pinned_.find(value); found != pinned_.end()) group.output_strides = found->second;
  }

  int start_group(Group::Kind kind, NodeId root, const Demand& demand) {
    // Weights are dequantised just before they are used, or all of them might be in memory at once.
    const NodeId latest = is_from_constants_[graph_.nodes[root].outputs[0]] ? Turn::kLast : root;
    groups_.push_back({.kind = kind, .turn = {std::min(latest, first_turn(demand).anchor), root}, .leader = root});
    tallies_.emplace_back();
    add_output(groups_.back(), graph_.nodes[root].outputs[0]);
    return count_of(groups_) - 1;
  }

  void start_loop(NodeId root, const Demand& demand) {
    const Shape& shape = graph_.type(graph_.nodes[root].outputs[0]).shape;
    take_in(root, {start_group(Group::Kind::kLoop, root, demand), kAtPoint, typical_count(shape)});
  }

  // The node after which all sizes of the shape are known.
  NodeId last_definition(const Shape& shape) const {
    SymbolNames names;
    for (const Dim& size : shape) add_symbols(size, names);
    NodeId last = kNoNode;
    for (const std::string& name : names)
      if (const auto found = definitions_.find(name); found != definitions_.end()) last = std::max(last, found->second);
    return last;
  }

  // Whether others rely on the places of its parts.
  bool is_buffer(const Node& node) const {
    return (node.op.is<Concat>() || node.op.is<PartialConcat>()) &&
           std::ranges::any_of(node.inputs, [&](ValueId part) { return partial_uses_[part] > 0; });
  }

  // Whether the step that computes the part can write it into its place, and nowhere else. The place is only known
  // after `sized_by`.
  bool can_pin(ValueId part, NodeId sized_by) const {
    const Node* producer = graph_.producer(part);
    if (producer == nullptr || producer->op.is<Constant>() || is_buffer(*producer) ||
        use_counts_[part] - partial_uses_[part] != 1 || unfused_.contains(graph_.values[part].producer))
      return false;
    const int home = home_of(part);
    if (home == kNoGroup) return graph_.values[part].producer > sized_by;
    if (groups_[home].leader <= sized_by) return false;
    const Group::Kind kind = groups_[home].kind;
    return (kind == Group::Kind::kLoop || kind == Group::Kind::kGemm) && tallies_[home].exits == 1;
  }

  // Parts that do not come from a GEMM or a reduction each need a step just for this.
  bool try_place_parts(NodeId id, const Demand& demand, bool may_add_steps) {
    const Node& node = graph_.nodes[id];
    const Shape& shape = graph_.type(node.outputs[0]).shape;
    const int parts = count_of(node.inputs);
    const NodeId sized_by = last_definition(shape);
    const auto added_steps = std::count_if(node.inputs.begin(), node.inputs.end(), [&](ValueId part) {
      return home_of(part) == kNoGroup || !can_pin(part, sized_by);
    });
    const bool are_copies_faster = parts >= kManyParts && typical_count(shape) >= kLargePart * parts;
    const bool is_worthwhile = added_steps == 0 || (may_add_steps && (2 * added_steps <= parts || are_copies_faster));
    const auto is_unfused = [&](ValueId part) { return unfused_.contains(graph_.values[part].producer); };
    if (!is_worthwhile || is_known_empty(shape) || std::ranges::any_of(node.inputs, is_unfused) ||
        !has_aligned_parts(graph_, node))
      return false;
    place_parts(id, demand);
    return true;
  }

  void place_parts(NodeId id, const Demand& demand) {
    const Node& node = graph_.nodes[id];
    const Shape& shape = graph_.type(node.outputs[0]).shape;
    const NodeId sized_by = last_definition(shape);
    const int group = start_group(Group::Kind::kPlacedConcat, id, demand);
    for (const ValueId part : node.inputs) {
      if (can_pin(part, sized_by)) pinned_.emplace(part, dense_strides(shape));
      need_in_memory(part, groups_[group].turn);
    }
  }

  const Graph& graph_;
  const std::set<NodeId>& unfused_;
  const FusionOptions& options_;
  std::vector<bool> is_from_constants_;  // By value.
  std::vector<Group> groups_;
  std::vector<Membership> members_;
  std::vector<bool> is_cheap_;
  std::vector<int> use_counts_;
  std::vector<int> partial_uses_;
  std::vector<Demand> demands_;
  std::vector<Tally> tallies_;
  std::pair<int, Turn> sibling_ = {kNoGroup, {}};  // The last loop that was started, and its first reader.
  std::map<std::string, NodeId> definitions_;      // Of the sizes that depend on data.
  std::map<ValueId, Shape> pinned_;  // Parts of concatenations, with the strides that they are written with.
};

}  // namespace

std::vector<Group> find_groups(const Graph& graph, const std::set<NodeId>& unfused, const FusionOptions& options) {
  return Grouper(graph, grow_anchors(graph, unfused), unfused, options).run();
}

}  // namespace temper::loop

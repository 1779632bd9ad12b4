#include "passes/rewrite.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "ir/dim_limits.h"
#include "passes/patterns.h"
#include "passes/placed_nodes.h"
#include "support/log.h"

namespace temper {
namespace {

using Layers = std::vector<std::string>;

// These bound the work even if two rules undo each other.
constexpr int kMostSweeps = 8;
constexpr int kMostNesting = 24;
constexpr int kMostRewritesPerNode = 256;

/// Keeps the lists short when a very long chain collapses into one node.
constexpr int kMostLayers = 64;

/// Folding may add as many elements as the graph's constants have, and this many more. Without a bound, a chain of
/// concatenations doubles a constant at each node.
constexpr int64_t kSpareConstantElements = 1 << 19;

int64_t constant_elements(const Value& value) {
  return value.constant() != nullptr ? value.constant()->element_count() : 0;
}

/// By how many elements the constants among `results` exceed the largest among `inputs`.
int64_t constant_growth(const Values& inputs, const Values& results) {
  int64_t largest = 0;
  for (const Value& input : inputs) largest = std::max(largest, constant_elements(input));
  int64_t growth = 0;
  for (const Value& result : results) growth += std::max<int64_t>(0, constant_elements(result) - largest);
  return growth;
}

void add_layers(Layers& layers, const Layers& more) {
  for (const std::string& layer : more) {
    if (count_of(layers) < kMostLayers && std::find(layers.begin(), layers.end(), layer) == layers.end()) {
      layers.push_back(layer);
    }
  }
}

bool have_types(const Values& values, const Types& types) {
  return std::equal(values.begin(), values.end(), types.begin(), types.end(),
                    [](const Value& value, const TensorType& type) { return value.type() == type; });
}

/// One walk over a graph, which builds the next.
///
/// `uses_` counts, for each new value, the live nodes that use it and the uses that are still to be placed. The nodes
/// that a rule adds are drafts: they hold no counts and end up dead, and copies of them are placed in their stead.
class Sweep {
 public:
  Sweep(const Rules& rules, RewriteGate& gate, int64_t& growth_left)
      : rules_(rules), gate_(gate), growth_left_(growth_left) {}

  Graph run(Graph source) {
    const std::vector<int> source_uses = use_counts(source);
    Values placed(source.values.size());
    for (const Port& port : source.inputs) {
      placed[port.value] = b_.input(port.name, source.type(port.value));
      count(placed[port.value].id()) += source_uses[port.value];
    }
    for (const ShapeCheck& check : source.checks) b_.require(check);
    // Each node is freed once it is read, so that the new graph takes memory that is still in the cache.
    for (; !source.nodes.empty(); source.nodes.pop_front()) {
      const Node& node = source.nodes.front();
      Values inputs;
      for (const ValueId input : node.inputs) inputs.push_back(placed[input]);
      rewrites_left_ = kMostRewritesPerNode;
      const Values results = place(node.op, inputs, result_types(source, node), node.layers, 0);
      for (int i = 0; i < count_of(results); ++i) {
        placed[node.outputs[i]] = results[i];
        count(results[i].id()) += source_uses[node.outputs[i]] - 1;
        source.values[node.outputs[i]] = {};
      }
    }
    for (const Port& port : source.outputs) b_.output(port.name, placed[port.value]);
    return remove_dead_nodes(b_.finish());
  }

  bool changed() const { return changed_; }

 private:
  struct Draft {
    NodeId node;
    Layers layers;
  };

  int& count(ValueId value) {
    uses_.resize(b_.graph().values.size());
    return uses_[value];
  }
  const Node& node_at(NodeId id) const { return b_.graph().nodes[id]; }

  /// Takes over one count of each input, and returns results that each have one more.
  Values place(const Op& op, const Values& inputs, const Types& types, const Layers& layers, int nesting) {
    const std::optional<std::uint64_t> key = PlacedNodes::key_of(op, inputs);
    if (std::optional<Values> known = key ? find(*key, op, inputs) : std::nullopt) {
      for (const Value& result : *known) ++count(result.id());
      release(inputs);
      if (does_work(op)) credit(*known, layers);
      changed_ |= !op.is<Constant>();
      return std::move(*known);
    }
    std::optional<Values> results = apply_rules(op, inputs, types, layers, nesting);
    if (!results) {
      b_.set_layers(layers);
      results = b_.add_node(op, inputs);
      for (const Value& result : *results) ++count(result.id());
    }
    if (key) known_.remember(*key, op, inputs, *results);
    return std::move(*results);
  }

  /// The results of an equal node, if they are still alive.
  std::optional<Values> find(std::uint64_t key, const Op& op, const Values& inputs) {
    const std::optional<std::span<const ValueId>> ids = known_.find(key, op, inputs);
    if (!ids || std::any_of(ids->begin(), ids->end(), [&](ValueId id) { return count(id) == 0; })) return std::nullopt;
    Values results;
    for (const ValueId id : *ids) results.emplace_back(b_, id);
    return results;
  }

  std::optional<Values> apply_rules(const Op& op, const Values& inputs, const Types& types, const Layers& layers,
                                    int nesting) {
    if (nesting >= kMostNesting || rewrites_left_ <= 0 || types.empty()) return std::nullopt;
    b_.set_layers({});
    for (const Rule& rule : rules_) {
      if ((!rule.op_name.empty() && rule.op_name != op.name()) || !gate_.allows(rule.name)) continue;
      const NodeId first_draft = count_of(b_.graph().nodes);
      const std::optional<Values> replacement =
          unless_too_large([&] { return rule.apply(b_, Site{op, inputs, types, uses_}); });
      if (!replacement || !have_types(*replacement, types)) continue;
      const int64_t growth = constant_growth(inputs, *replacement);
      if (growth > growth_left_) continue;
      growth_left_ -= growth;
      gate_.record(rule.name, layers);
      changed_ = true;
      --rewrites_left_;

      std::unordered_map<ValueId, int> draft_uses;
      std::vector<Draft> drafts = claim_drafts(first_draft, *replacement, draft_uses);
      Layers unclaimed = inherit_layers(drafts, release(inputs), layers);
      const Values results = place_drafts(drafts, draft_uses, *replacement, nesting + 1);
      if (drafts.empty() && does_work(op)) add_layers(unclaimed, layers);
      credit(results, unclaimed);
      return results;
    }
    return std::nullopt;
  }

  /// Lists the drafts that `replacement` needs, and counts their uses of each other and of placed values.
  std::vector<Draft> claim_drafts(NodeId first_draft, const Values& replacement,
                                  std::unordered_map<ValueId, int>& draft_uses) {
    const auto use = [&](ValueId value) {
      ++(b_.graph().values[value].producer >= first_draft ? draft_uses[value] : count(value));
    };
    for (const Value& value : replacement) use(value.id());
    std::vector<Draft> drafts;
    for (NodeId id = count_of(b_.graph().nodes) - 1; id >= first_draft; --id) {
      const Node& node = node_at(id);
      if (is_pinned(node) || draft_uses.contains(node.outputs.front())) {
        for (const ValueId input : node.inputs) use(input);
        drafts.push_back({id, node.layers});
      }
    }
    std::reverse(drafts.begin(), drafts.end());
    return drafts;
  }

  Values place_drafts(const std::vector<Draft>& drafts, std::unordered_map<ValueId, int>& draft_uses,
                      Values replacement, int nesting) {
    std::unordered_map<ValueId, Value> placed;
    const auto resolve = [&](ValueId id) { return placed.contains(id) ? placed[id] : Value(b_, id); };
    for (const Draft& draft : drafts) {
      const Node& node = node_at(draft.node);
      Values inputs;
      for (const ValueId input : node.inputs) inputs.push_back(resolve(input));
      const Values results = place(node.op, inputs, result_types(b_.graph(), node), draft.layers, nesting);
      for (int i = 0; i < count_of(results); ++i) {
        placed[node.outputs[i]] = results[i];
        count(results[i].id()) += draft_uses[node.outputs[i]] - 1;
      }
      if (node.op.is<Constant>()) b_.discard_constant(Value(b_, node.outputs.front()));
    }
    for (Value& value : replacement) value = resolve(value.id());
    return replacement;
  }

  /// Whether the node may be needed even when its first result is not.
  bool is_pinned(const Node& node) const {
    return node.outputs.size() != 1 || !bound_symbols(b_.graph(), node).empty();
  }

  /// Releases one use of each value, and returns the computing nodes that became dead, in the graph's order.
  std::vector<NodeId> release(const Values& values) {
    std::vector<ValueId> pending;
    for (const Value& value : values) pending.push_back(value.id());
    std::vector<NodeId> dead;
    while (!pending.empty()) {
      const ValueId value = pending.back();
      pending.pop_back();
      const NodeId id = b_.graph().values[value].producer;
      if (--count(value) > 0 || id == kNoNode || is_pinned(node_at(id))) continue;
      const Node& node = node_at(id);
      if (node.op.is<Constant>()) b_.discard_constant(Value(b_, value));
      if (does_work(node.op)) dead.push_back(id);
      pending.insert(pending.end(), node.inputs.begin(), node.inputs.end());
    }
    std::sort(dead.begin(), dead.end());
    return dead;
  }

  /// A dead node's layers go to the draft with its operator, or else to the last that does work. Returns the layers
  /// that no draft took.
  Layers inherit_layers(std::vector<Draft>& drafts, const std::vector<NodeId>& dead, const Layers& own) const {
    Layers unclaimed;
    for (const NodeId id : dead) {
      Draft* heir = nullptr;
      for (Draft& draft : drafts) {
        const bool has_match = heir != nullptr && node_at(heir->node).op.name() == node_at(id).op.name();
        const Op& op = node_at(draft.node).op;
        if (op.name() == node_at(id).op.name() || (!has_match && does_work(op))) heir = &draft;
      }
      add_layers(heir != nullptr ? heir->layers : unclaimed, node_at(id).layers);
    }
    for (Draft& draft : drafts) add_layers(draft.layers, own);
    return unclaimed;
  }

  void credit(const Values& results, const Layers& layers) {
    const Node* node = results.empty() ? nullptr : results.front().producer();
    if (node != nullptr && !node->op.is<Constant>()) b_.credit_layers(results.front(), layers);
  }

  const Rules& rules_;
  RewriteGate& gate_;
  int64_t& growth_left_;
  Builder b_{Folding::kOff};
  std::vector<int> uses_;
  PlacedNodes known_;
  int rewrites_left_ = 0;
  bool changed_ = false;
};

}  // namespace

void RewriteGate::warn_of_unmet_names() const {
  for (const std::string& name : unmet_)
    log(LogLevel::kWarning, "disabling {} changes nothing: no rule of that name looks at this graph", quote(name));
}

Rules operator+(Rules rules, const Rules& more) {
  rules.insert(rules.end(), more.begin(), more.end());
  return rules;
}

void RewriteGate::record(std::string_view name, const std::vector<std::string>& layers) {
  ++count_;
  if (log_is_enabled(LogLevel::kDebug))
    log(LogLevel::kDebug, "rewrite {}: {} {}", count_, name, layers.empty() ? "" : quote(layers.front()));
}

Graph rewrite(Graph graph, const Rules& rules, RewriteGate& gate) {
  graph = remove_dead_nodes(std::move(graph));
  int64_t growth_left = kSpareConstantElements;
  for (const Node& node : graph.nodes) {
    if (const auto* constant = node.op.as<Constant>()) growth_left += constant->value.element_count();
  }
  // A rewrite can leave a value with a single use, which lets a rule fire at an earlier node. That takes another sweep.
  for (int i = 0; i < kMostSweeps; ++i) {
    Sweep sweep(rules, gate, growth_left);
    graph = sweep.run(std::move(graph));
    if (!sweep.changed()) break;
  }
  return graph;
}

}  // namespace temper

#include "onnxruntime/partitioning.h"

#include <algorithm>
#include <limits>
#include <map>
#include <ranges>
#include <set>

#include "onnxruntime/definition.h"

namespace temper::ort {
namespace {

using Group = std::vector<std::size_t>;

/// Tries the nodes of one group as layers of a network.
///
/// ONNX Runtime loses the rank of a value after many operators that it runs itself. A node that depends on such a value
/// counts as supported if it is for some rank; its engine is built when the first run shows the real one.
class Trial {
 public:
  explicit Trial(const Graph& graph) : graph_(graph), definition_(graph) {}

  /// The obstacle, or nothing. The results of a node that fails become inputs.
  std::string add(const Node& node) {
    Names guesses;
    for (const std::string& value : node.operands()) {
      const ValueType& type = graph_.types.at(value);
      if (!definition_.has(value) && type.dtype) {
        definition_.add_input(value, *type.dtype, type.shape.value_or(Shape(kLikelyRanks[0], "")));
        if (!type.shape) guessed_.insert(value);
      }
      if (guessed_.contains(value) && type.dtype) guesses.push_back(value);
    }
    const std::optional<Error> error = definition_.try_add(node);
    if (error && (guesses.empty() || !add_with_other_ranks(node, guesses))) return error->what();
    if (!guesses.empty()) guessed_.insert(node.outputs.begin(), node.outputs.end());
    return "";
  }

 private:
  static constexpr std::size_t kLikelyRanks[] = {2, 3, 4, 1, 0, 5};

  bool add_with_other_ranks(const Node& node, const Names& guesses) {
    return std::ranges::any_of(kLikelyRanks, [&](std::size_t rank) {
      for (const std::string& value : guesses) {
        const ValueType& type = graph_.types.at(value);
        definition_.add_input(value, *type.dtype, type.shape.value_or(Shape(rank, "")));
      }
      return !definition_.try_add(node);
    });
  }

  const Graph& graph_;
  Definition definition_;
  std::set<std::string> guessed_;
};

class Partitioner {
 public:
  explicit Partitioner(const Graph& graph) : graph_(graph), model_outputs_(graph.outputs.begin(), graph.outputs.end()) {
    for (std::size_t index = 0; index < graph.nodes.size(); ++index) {
      const Node& node = graph.nodes[index];
      obstacles_.push_back(node.obstacle);
      for (const std::string& value : node.operands()) readers_[value].push_back(index);
      for (const std::string& value : node.outputs) writers_[value] = index;
    }
  }

  // Leaving a node out moves the borders, which can make others impossible, so this goes on until all groups hold.
  Partitioning run() {
    std::set<Group> sound;
    for (;;) {
      const std::vector<std::string> before = obstacles_;
      const std::vector<Group> groups = form_groups();
      for (const Group& group : groups) {
        if (!sound.insert(group).second) continue;
        check_layers(group);
        check_borders(group);
      }
      if (obstacles_ == before) return {groups, obstacles_};
    }
  }

 private:
  bool is_taken(std::size_t node) const { return obstacles_[node].empty(); }

  const Group& readers_of(const std::string& value) { return readers_[value]; }

  /// A node's stage is how often the longest path to it returns from Temper to ONNX Runtime. Each stage is a group.
  std::vector<Group> form_groups() {
    const std::size_t count = graph_.nodes.size();
    std::vector<int> stages(count);
    std::vector<bool> is_constant(count, true);
    for (std::size_t node = 0; node < count; ++node) {
      for (const std::string& value : graph_.nodes[node].operands()) {
        const auto found = writers_.find(value);
        if (found == writers_.end()) {
          if (!graph_.weights.contains(value)) is_constant[node] = false;
          continue;
        }
        const std::size_t writer = found->second;
        stages[node] = std::max(stages[node], stages[writer] + (is_taken(writer) && !is_taken(node) ? 1 : 0));
        if (!is_constant[writer]) is_constant[node] = false;
      }
    }
    // What only dequantises or rearranges weights joins its first reader, whose engine can then fold it.
    for (std::size_t node = count; node-- > 0;)
      if (is_constant[node] && is_taken(node)) stages[node] = latest_stage(node, stages);

    std::map<int, Group> by_stage;
    for (std::size_t node = 0; node < count; ++node)
      if (is_taken(node)) by_stage[stages[node]].push_back(node);
    const auto groups = std::views::values(by_stage);
    return {groups.begin(), groups.end()};
  }

  int latest_stage(std::size_t node, const std::vector<int>& stages) {
    constexpr int kNoReader = std::numeric_limits<int>::max();
    int latest = kNoReader;
    for (const std::string& value : graph_.nodes[node].outputs)
      for (const std::size_t reader : readers_of(value))
        latest = std::min(latest, stages[reader] - (is_taken(reader) ? 0 : 1));
    return latest == kNoReader ? stages[node] : latest;
  }

  void check_layers(const Group& group) {
    Trial trial(graph_);
    for (const std::size_t node : group) obstacles_[node] = trial.add(graph_.nodes[node]);
  }

  void check_borders(const Group& group) {
    const auto is_inside = [&](std::size_t node) { return is_taken(node) && std::ranges::binary_search(group, node); };
    const auto leaves = [&](const std::string& value) {
      return model_outputs_.contains(value) || !std::ranges::all_of(readers_of(value), is_inside);
    };
    const auto arrives = [&](const std::string& capture) {
      const auto reads_itself = [&](std::size_t node) {
        return is_inside(node) && std::ranges::count(graph_.nodes[node].inputs, capture) > 0;
      };
      return features().passes_captures || graph_.weights.contains(capture) ||
             (writers_.contains(capture) && is_inside(writers_.at(capture))) ||
             std::ranges::any_of(readers_of(capture), reads_itself);
    };

    bool has_outputs = false;
    for (const std::size_t index : std::views::reverse(group)) {
      if (!is_taken(index)) continue;
      const Node& node = graph_.nodes[index];
      for (const std::string& value : node.outputs) {
        if (!leaves(value)) continue;
        has_outputs = true;
        if (!graph_.types.at(value).dtype) obstacles_[index] = '"' + value + "\" cannot be an output of an engine";
      }
      if (!std::ranges::all_of(node.captures, arrives))
        obstacles_[index] = "before 1.27, ONNX Runtime does not pass on what only a subgraph reads";
    }
    if (has_outputs) return;
    for (const std::size_t index : group)
      if (is_taken(index)) obstacles_[index] = "nothing uses its results";
  }

  const Graph& graph_;
  std::set<std::string> model_outputs_;
  std::map<std::string, std::size_t> writers_;
  std::map<std::string, Group> readers_;
  std::vector<std::string> obstacles_;
};

}  // namespace

bool Partitioning::takes_everything() const { return std::ranges::all_of(obstacles, &std::string::empty); }

Partitioning partition(const Graph& graph) { return Partitioner(graph).run(); }

}  // namespace temper::ort

#include "plan/regions.h"

#include <algorithm>
#include <map>
#include <optional>
#include <set>

#include "backends/region_tactic.h"
#include "ir/ops.h"
#include "loop/step_body.h"
#include "passes/patterns.h"
#include "support/interruption.h"

namespace temper {
namespace {

/// The value that a step wrote, if this is it under another shape.
ValueId before_reshapes(const Graph& graph, ValueId value) {
  while (graph.producer(value)->op.is<Reshape>()) value = graph.producer(value)->inputs[0];
  return value;
}

/// Nothing if a step cannot have the outputs that it would need: each is memory of its own, and only a sole one may
/// go into a concatenation.
std::optional<Node> cut_region(const Graph& graph, std::span<const Node* const> parts, const std::vector<int>& uses) {
  Graph body;
  Node region{Step{}, {}, parts.back()->outputs};
  std::map<ValueId, ValueId> inner;
  std::map<ValueId, int> uses_left;  // Of the values that the region computes.
  for (NodeId id = id_of(graph, *parts.front()); id <= id_of(graph, *parts.back()); ++id) {
    const Node& node = graph.nodes[id];
    const auto* step = node.op.as<Step>();
    if (step == nullptr && (node.inputs.empty() || !uses_left.contains(node.inputs[0]))) continue;
    if (step != nullptr && &node != parts.back() && !step->output_strides.empty()) return std::nullopt;
    std::vector<ValueId> inputs;
    for (const ValueId input : node.inputs) {
      if (uses_left.contains(input)) --uses_left[input];
      if (!inner.contains(input)) {
        inner[input] = loop::append_input(body, text("in{}", region.inputs.size()), graph.type(input));
        region.inputs.push_back(input);
      }
      inputs.push_back(inner[input]);
    }
    const Node& copy = loop::append_node(body, node.op, std::move(inputs), result_types(graph, node), node.layers);
    for (int i = 0; i < count_of(node.outputs); ++i) {
      inner[node.outputs[i]] = copy.outputs[i];
      if (&node != parts.back()) uses_left[node.outputs[i]] = uses[node.outputs[i]];
    }
    for (const std::string& layer : node.layers)
      if (std::ranges::count(region.layers, layer) == 0) region.layers.push_back(layer);
  }
  const Shape& strides = parts.back()->op.as<Step>()->output_strides;
  std::set<ValueId> stored;
  for (const auto& [value, count] : uses_left) {
    if (count == 0) continue;
    if (!strides.empty() || !stored.insert(before_reshapes(graph, value)).second) return std::nullopt;
    region.outputs.push_back(value);
  }
  for (const ValueId output : region.outputs)
    body.outputs.push_back({text("out{}", body.outputs.size()), inner[output]});
  region.op = Step{std::make_shared<const Graph>(std::move(body)), strides};
  return region;
}

/// Weighted interval scheduling. The sites come in the order of their last steps.
std::vector<const RegionSite*> best_sites(const Graph& graph, const std::vector<RegionSite>& sites,
                                          const std::vector<double>& gains) {
  const auto count_before = [&](const RegionSite& site) {
    const auto ends_earlier = [&](const RegionSite& other) {
      return id_of(graph, *other.parts.back()) < id_of(graph, *site.parts.front());
    };
    return static_cast<size_t>(std::ranges::partition_point(sites, ends_earlier) - sites.begin());
  };
  std::vector<double> best = {0};  // With the first so many sites.
  for (size_t i = 0; i < sites.size(); ++i) best.push_back(std::max(best[i], best[count_before(sites[i])] + gains[i]));
  std::vector<const RegionSite*> taken;
  for (size_t count = sites.size(); count > 0;) {
    const bool is_taken = best[count] > best[count - 1];
    if (is_taken) taken.push_back(&sites[count - 1]);
    count = is_taken ? count_before(sites[count - 1]) : count - 1;
  }
  return taken;
}

}  // namespace

std::vector<RegionSite> find_region_sites(const Graph& fused, const RegionFilter& filter) {
  const std::vector<int> uses = use_counts(fused);
  std::vector<RegionSite> sites;
  std::vector<const Node*> run;
  for (const Node& node : fused.nodes) {
    poll_interruption();
    if (node.op.is<Constant>() || node.op.is<Reshape>()) continue;
    if (!node.op.is<Step>()) {
      run.clear();
      continue;
    }
    run.push_back(&node);
    for (int length = 2; length <= std::min(count_of(run), kMostRegionParts); ++length) {
      const std::span<const Node* const> parts = std::span(run).last(length);
      if (!filter(parts)) continue;
      if (std::optional<Node> region = cut_region(fused, parts, uses))
        sites.push_back({std::move(*region), {parts.begin(), parts.end()}});
    }
  }
  return sites;
}

Graph with_regions(const Graph& fused, const std::vector<RegionSite>& sites, const std::vector<double>& gains) {
  std::map<const Node*, const Node*> replacements;  // A region takes the place of its last part.
  for (const RegionSite* site : best_sites(fused, sites, gains))
    for (const Node* part : site->parts) replacements[part] = part == site->parts.back() ? &site->region : nullptr;
  if (replacements.empty()) return fused;

  Graph result;
  result.checks = fused.checks;
  std::vector<std::optional<ValueId>> moved(fused.values.size());
  for (const Port& input : fused.inputs)
    moved[input.value] = loop::append_input(result, input.name, fused.type(input.value));
  for (const Node& original : fused.nodes) {
    const auto replacement = replacements.find(&original);
    const Node* node = replacement != replacements.end() ? replacement->second : &original;
    if (node == nullptr || (node->op.is<Reshape>() && !moved[node->inputs[0]])) continue;
    std::vector<ValueId> inputs;
    for (const ValueId input : node->inputs) inputs.push_back(moved[input].value());
    const Node& copy = loop::append_node(result, node->op, std::move(inputs), result_types(fused, *node), node->layers);
    for (int i = 0; i < count_of(copy.outputs); ++i) moved[node->outputs[i]] = copy.outputs[i];
  }
  for (const Port& output : fused.outputs) result.outputs.push_back({output.name, moved[output.value].value()});
  return result;
}

}  // namespace temper

#include "onnxruntime/provider.h"

#include <algorithm>

#include "onnxruntime/fused_node.h"
#include "onnxruntime/partitioning.h"

namespace temper::ort {
namespace {

/// For releases that do not name a graph's parent. A branch has no inputs, and a loop's body begins with its counter
/// and its condition.
bool looks_nested(const Graph& graph) {
  const auto is = [&](const Names& ports, std::size_t index, DType dtype) {
    return index < ports.size() && graph.types.at(ports[index]).dtype == dtype;
  };
  return graph.reads_outer_values || graph.inputs.empty() ||
         (is(graph.inputs, 0, DType::kI64) && is(graph.inputs, 1, DType::kBool) && is(graph.outputs, 0, DType::kBool));
}

/// ONNX Runtime offers nested graphs before the graph around them. Taking parts of one would keep its node out of an
/// engine, so that is only done if the node cannot be in one anyway. Other operators copy or inspect their graphs.
bool should_take_parts_of(const OrtNode* parent) {
  const std::string op = ask(api().Node_GetOperatorType, parent);
  return features().fuses_in_nested_graphs && (op == "If" || op == "Loop" || op == "Scan") &&
         !std::ranges::all_of(read_nested_graphs(parent),
                              [](const Graph& graph) { return partition(graph).takes_everything(); });
}

}  // namespace

Provider::Provider(Settings settings, const OrtLogger& logger)
    : OrtEp{.ort_version_supported = kApiVersion}, settings_(std::move(settings)), logger_(logger) {
  GetName = [](const OrtEp*) noexcept { return kProviderName; };
  GetCapability = [](OrtEp* self, const OrtGraph* graph, OrtEpGraphSupportInfo* claims) noexcept {
    return status_of([&] { static_cast<Provider*>(self)->claim_nodes(graph, claims); });
  };
  Compile = [](OrtEp* self, const OrtGraph** graphs, const OrtNode** fused, std::size_t count,
               OrtNodeComputeInfo** results, OrtNode** /*context_nodes*/) noexcept {
    return status_of([&] {
      for (std::size_t index = 0; index < count; ++index)
        results[index] = static_cast<Provider*>(self)->compile(graphs[index], fused[index]);
    });
  };
  ReleaseNodeComputeInfos = [](OrtEp*, OrtNodeComputeInfo** nodes, std::size_t count) noexcept {
    for (std::size_t index = 0; index < count; ++index) delete static_cast<FusedNode*>(nodes[index]);
  };
}

void Provider::claim_nodes(const OrtGraph* view, OrtEpGraphSupportInfo* claims) {
  const OrtNode* const parent = ask(api().Graph_GetParentNode, view);
  if (parent != nullptr && !should_take_parts_of(parent)) return;
  const Graph graph = read_graph(view);
  if (!features().fuses_in_nested_graphs && (has_compiled_ || looks_nested(graph))) return;
  if (parent == nullptr) {
    model_inputs_ = {graph.inputs.begin(), graph.inputs.end()};
    try {
      bad_option_.reset();
      settings_.require_names_in(graph);
    } catch (const Error& error) {
      bad_option_ = error;
    }
  }

  const Partitioning parts = partition(graph);
  const auto& [groups, obstacles] = parts;
  for (std::size_t index = 0; index < obstacles.size(); ++index) {
    const Node& node = graph.nodes[index];
    if (obstacles[index].empty()) continue;
    log(logger_, ORT_LOGGING_LEVEL_INFO, "leaving \"" + node.name + "\" (" + node.op + "): " + obstacles[index]);
  }
  if (!features().splits_models && !parts.takes_everything())
    return log(logger_, ORT_LOGGING_LEVEL_WARNING, "Temper can take part of a model only from ONNX Runtime 1.23.1 on");
  const OrtNodeFusionOptions fusion{.ort_version_supported = kApiVersion, .drop_constant_initializers = true};
  for (const std::vector<std::size_t>& group : groups) {
    std::vector<const OrtNode*> nodes;
    for (const std::size_t index : group) nodes.push_back(graph.nodes[index].handle);
    check(ep_api().EpGraphSupportInfo_AddNodesToFuse(claims, nodes.data(), nodes.size(), &fusion));
  }
}

OrtNodeComputeInfo* Provider::compile(const OrtGraph* view, const OrtNode* fused) {
  if (bad_option_) throw Error(*bad_option_);
  has_compiled_ = true;
  return new FusedNode(read_fused_graph(view, fused), model_inputs_, settings_, logger_);
}

}  // namespace temper::ort

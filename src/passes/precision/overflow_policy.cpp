#include "passes/precision/overflow_policy.h"

#include <algorithm>

namespace temper {
namespace {

void add_f16_layers(const Graph& graph, std::set<std::string>& layers) {
  for (const Node& node : graph.nodes) {
    node.op.read_fields([&](std::string_view /*name*/, FieldRef field) {
      if (auto* const* subgraph = std::get_if<GraphRef*>(&field)) add_f16_layers(***subgraph, layers);
    });
    const auto is_f16 = [&](ValueId output) { return graph.type(output).dtype == DType::kF16; };
    if (!node.op.is<Constant>() && std::ranges::any_of(node.outputs, is_f16))
      layers.insert(node.layers.begin(), node.layers.end());
  }
}

}  // namespace

std::optional<OverflowPolicy> overflow_policy(const Graph& graph, const PassOptions& options) {
  const bool narrows = options.float_type == DType::kF16 || options.io_float_type == DType::kF16 ||
                       std::ranges::count(options.layer_types, DType::kF16, &LayerType::dtype) > 0;
  if (!narrows || !options.keeps_checks) return std::nullopt;
  OverflowPolicy policy;
  add_f16_layers(graph, policy.native_layers);
  return policy;
}

}  // namespace temper

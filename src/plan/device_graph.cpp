#include "plan/device_graph.h"

#include <algorithm>

#include "ir/ops/dft.h"
#include "ir/rebuild.h"
#include "passes/padded_rows.h"
#include "passes/paged_caches.h"
#include "passes/precision/lower_quantization.h"
#include "passes/rules/rules.h"
#include "plan/typical_sizes.h"

namespace temper {

Graph expand_dfts(Graph graph, RewriteGate gate) {
  graph = transform_subgraphs(std::move(graph), [&](const Graph& subgraph) { return expand_dfts(subgraph, gate); });
  if (std::ranges::none_of(graph.nodes, [](const Node& node) { return node.op.is<Dft>(); })) return graph;
  graph = expand_composites(graph, [](const Op& op, const Types& /*inputs*/) { return op.is<Dft>(); });
  return rewrite(std::move(graph),
                 constant_rules() + algebra_rules() + movement_rules() + transpose_rules() + late_transpose_rules(),
                 gate);
}

Graph with_padding_skipped(Graph graph, std::string_view fingerprint, const Bindings& typical, RewriteGate gate) {
  if (!fingerprint.ends_with("sm_90")) return graph;
  const Bindings sizes = complete_typical_sizes(graph, typical);
  return skip_padded_rows(std::move(graph), sizes, gate);
}

Graph graph_for_device(Graph portable, const Device& device, RewriteGate gate) {
  ByteKernels kernels = device.location().is_host() ? ByteKernels::kCpu : ByteKernels::kTensorCores;
  if (!device.has_byte_kernels()) kernels = ByteKernels::kNone;
  if (!device.location().is_host()) portable = expand_dfts(std::move(portable), gate);
  return lower_quantization(lower_paged_attention(std::move(portable), device.location()), kernels, std::move(gate));
}

}  // namespace temper

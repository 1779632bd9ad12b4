#include "passes/precision/lower_quantization.h"

#include <algorithm>

#include "ir/rebuild.h"
#include "passes/grids.h"
#include "passes/rules/rules.h"

namespace temper {
namespace {

Graph lower_with_subgraphs(Graph graph, ByteKernels kernels, RewriteGate& gate) {
  if (!has_quantization_to_lower(graph)) return graph;
  graph = transform_subgraphs(std::move(graph),
                              [&](const Graph& subgraph) { return lower_with_subgraphs(subgraph, kernels, gate); });
  const bool has_tensor_cores = kernels == ByteKernels::kTensorCores;
  const Rules tidying = constant_rules() + algebra_rules();
  graph = rewrite(
      std::move(graph),
      tidying + fp8_rules() + (has_tensor_cores ? tensor_core_gemm_rules() : integer_gemm_rules()) + scaled_sum_rules(),
      gate);
  graph = rewrite(std::move(graph), tidying + integer_epilogue_rules(), gate);
  // A CPU's fast epilogues take one shift for each channel, and its copies are cheap beside its GEMMs. Constants are
  // not folded here, which would give each pixel a shift of its own.
  return has_tensor_cores ? rewrite(std::move(graph), zero_point_padding_rules(), gate) : std::move(graph);
}

}  // namespace

bool has_quantization_to_lower(const Graph& graph) {
  return std::ranges::any_of(graph.nodes, [&](const Node& node) {
    bool is_found = node.op.is<Quantize>() || is_quantized_gemm(graph, node);
    node.op.read_fields([&](std::string_view /*name*/, FieldRef field) {
      if (auto* const* subgraph = std::get_if<GraphRef*>(&field))
        is_found = is_found || has_quantization_to_lower(***subgraph);
    });
    return is_found;
  });
}

Rules lowering_rules() {
  return fp8_rules() + integer_gemm_rules() + tensor_core_gemm_rules() + scaled_sum_rules() + integer_epilogue_rules() +
         zero_point_padding_rules();
}

Graph lower_quantization(Graph graph, ByteKernels kernels, RewriteGate gate) {
  if (kernels == ByteKernels::kNone) return graph;
  return lower_with_subgraphs(std::move(graph), kernels, gate);
}

}  // namespace temper

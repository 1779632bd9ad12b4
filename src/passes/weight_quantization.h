// Weight-only quantisation: the weights of matmuls and embeddings become `DequantizeWeights` of packed constants.
#pragma once

#include "passes/precision/float_types.h"
#include "passes/rewrite.h"

namespace temper {

struct WeightPolicy {
  /// What float weights are rounded to: u4, u8 or f8e4m3fn.
  std::optional<DType> code_type;
  /// As in `WeightFormat`, for all quantised weights. A model may allow it for some.
  bool may_quantize_activations = false;
};

/// Packs the matrices that a model dequantises by row, unless it has quantised activations for them to meet. Rounds the
/// constant matrices of matmuls, and tables whose rows are gathered, as `policy` says, but not for the layers that
/// `layer_types` names. Only the largest table, a vocabulary, gets 4 bits; the others get 8. Subgraphs are not entered.
Graph quantize_weights(Graph graph, const WeightPolicy& policy, const std::vector<LayerType>& layer_types,
                       RewriteGate& gate);

// These enter subgraphs.
bool has_quantized_weights(const Graph& graph);
bool may_quantize_activations(const Graph& graph);
/// The graph with that permission taken from all its weights.
Graph with_float_activations(Graph graph);

}  // namespace temper

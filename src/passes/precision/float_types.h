// Computing an f32 graph in f16 or bf16.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ir/graph.h"

namespace temper {

/// The float type for the layers whose names match a pattern, in which `*` stands for any text and `?` for one byte.
struct LayerType {
  std::string pattern;
  DType dtype = DType::kF32;
};

bool matches_pattern(std::string_view pattern, std::string_view name);

/// The type of the last entry that matches one of the node's layers.
std::optional<DType> type_by_name(const Node& node, const std::vector<LayerType>& layer_types);

struct FloatPolicy {
  DType float_type = DType::kF32;

  std::vector<LayerType> layer_types;
  /// For each node of the outermost graph, whether it and its subgraphs stay f32. Empty means none.
  std::vector<bool> is_spared;
  /// By node: the spared GEMMs that are only f32 so that they can be quantised.
  std::vector<bool> is_quantized = {};
};

/// Puts casts around each node that is to compute in a narrow type; rewriting then folds those of weights and cancels
/// most others. Subgraphs are entered, and keep their interfaces. Unless a layer type says otherwise, a node stays f32
/// if:
/// - it works only on inputs or integers, as preprocessing and coordinate arithmetic do;
/// - its result is rounded, becomes an index or a phase, or goes to an operator that needs f32;
/// - it may meet a value out of the narrow range: a constant, a sum of squares, or in f16 a running or scattered sum;
/// - the policy spares it.
Graph narrow_floats(const Graph& graph, const FloatPolicy& policy);

/// For each node, whether it reads or writes a value whose peak leaves too little headroom in `dtype` for other inputs.
std::vector<bool> nodes_near_overflow(const Graph& graph, const std::vector<double>& peaks, DType dtype);

/// Throws if a pattern matches no layer of the graph or its subgraphs.
void require_matching_layers(const Graph& graph, const std::vector<LayerType>& layer_types);

}  // namespace temper

// Computing an f32 graph in f16 or bf16.
#pragma once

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

struct FloatPolicy {
  DType float_type = DType::kF32;
  /// The last that matches a node's layers wins.
  std::vector<LayerType> layer_types;
  /// The largest magnitude that each value was seen to have, or empty if nothing was measured.
  std::vector<double> measured;
};

/// Puts casts around each node that is to compute in a narrow type; rewriting then folds those of weights and cancels
/// most others. Unless a layer type says otherwise, a node stays f32 if:
/// - it works only on inputs or integers, as preprocessing and coordinate arithmetic do;
/// - its result is rounded, becomes an index or a phase, or goes to an operator that needs f32;
/// - it may meet a value out of the narrow range: a constant, a sum of squares, or one that was measured.
Graph narrow_floats(const Graph& graph, const FloatPolicy& policy);

/// Whether a value of that magnitude is too close to the end of the type's range for other inputs to be safe.
bool is_near_overflow(double magnitude, DType dtype);

}  // namespace temper

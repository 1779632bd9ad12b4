// Finding the layer at which a graph in reduced precision leaves its f32 reference.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "passes/precision/samples.h"

namespace temper {

/// The same graph with f32 in place of f16 and bf16, in its ports and subgraphs too.
Graph widen_floats(const Graph& graph);

/// How a value compares with the reference's.
struct LayerDifference {
  std::vector<std::string> layers;
  std::string op;
  DType dtype = DType::kF32;
  double error = 0;           ///< Relative, over an even sample of the elements.
  double reference_peak = 0;  ///< The largest finite magnitude in the reference.
  bool overflows = false;     ///< It has infinities or NaNs where the reference has fewer.
  /// Its node reads or writes, in a narrow type, a value that the reference shows to be out of that type's range.
  bool lacks_range = false;
};

/// Runs both graphs, and compares, in order, the float results of the nodes that have the same operator, shape and
/// source layers in both.
std::vector<LayerDifference> compare_layers(const Graph& graph, const MakeRunner& make_runner, const Graph& reference,
                                            const MakeRunner& make_reference_runner, const Tensors& inputs);

}  // namespace temper

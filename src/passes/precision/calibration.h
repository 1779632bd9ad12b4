// What a build learns from samples, by the names of layers, so that a later build needs none.
// docs/internals/engine-format.md has its file format.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "passes/precision/quantization.h"

namespace temper {

using LayerSet = std::set<std::string>;

struct InputRanges {
  CalibrationMethod method = CalibrationMethod::kPercentile;
  /// An entry for each of a layer's GEMMs that suit quantisation, in the graph's order.
  std::map<std::string, QuantizationPlan> by_layer;
  /// Whether they were measured after `interpolated_gemm_rules`, which the first release lacked.
  bool are_of_restructured_layers = true;
};

/// A part that is absent has not been measured.
struct Calibration {
  enum class Origin : std::uint8_t {
    kNone,
    kMeasured,  ///< In this build.
    kCache,     ///< It is measured again if it is of other weights or samples.
    kTensorRT,  ///< It has only `peaks`.
    kEngine,    ///< Stored in an engine; valid for any weights.
  };
  Origin origin = Origin::kNone;
  std::uint64_t weights_hash = 0;
  std::optional<std::uint64_t> samples_hash;  ///< Caches of the first release lack it, as TensorRT's do.
  std::optional<InputRanges> ranges;
  std::optional<LayerSet> overflowing;  ///< In f16.
  /// Those that an error budget keeps wide. The text leaves them out, since they are not facts about the model.
  LayerSet sensitive;
  /// The magnitude at which the input of a layer's GEMM saturates.
  std::map<std::string, double> peaks;
};

std::string print_calibration(const Calibration& calibration);
/// Malformed text throws `kInvalidArgument`, and a later version `kUnsupported`.
Calibration parse_calibration(std::string_view text);

/// The peaks in one of TensorRT's calibration caches, by tensor. Nothing if the text is not one.
std::optional<std::map<std::string, double>> parse_tensorrt_cache(std::string_view text);

/// From peaks by tensor to peaks by layer. `graph` is as it was imported, and `layer_inputs` names what its layers
/// read.
std::map<std::string, double> peaks_by_layer(const Graph& graph, const std::map<std::string, double>& by_tensor,
                                             const std::map<std::string, std::string>& layer_inputs);

/// Of the weights of the graph's GEMMs.
std::uint64_t hash_weights(const Graph& graph);

InputRanges ranges_by_layer(const Graph& graph, const QuantizationPlan& plan, CalibrationMethod method);
/// A GEMM for which `calibration` has nothing that fits is left out.
QuantizationPlan plan_from_calibration(const Graph& graph, const Calibration& calibration);

/// The layers in which marked nodes compute something, and back. A node belongs to the first of its layers, and one
/// that only rearranges or converts goes with its input.
LayerSet marked_layers(const Graph& graph, const std::vector<bool>& is_marked);
std::vector<bool> nodes_of_layers(const Graph& graph, const LayerSet& layers);

}  // namespace temper

// The passes that take an imported graph to the portable graph that an engine stores. They know no device.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "ir/graph.h"
#include "passes/precision/float_types.h"
#include "passes/precision/samples.h"
#include "passes/weight_quantization.h"
#include "temper/options.h"

namespace temper {

struct Calibration;

struct PassOptions {
  /// The type to compute and store f32 tensors in: f32, f16 or bf16. Inputs and outputs keep their types.
  DType float_type = DType::kF32;
  /// The type of the f32 inputs and outputs, if it is to change.
  std::optional<DType> io_float_type;
  /// Inputs and outputs of these names, [n, c, spatial...] in the model, become [n, spatial..., c].
  std::set<std::string> channels_last_ports;
  /// Exceptions to `float_type`.
  std::vector<LayerType> layer_types;
  /// If there are any, the layers that would overflow on them stay f32.
  Samples samples;
  /// If set, what it holds stands in for the samples where it can, and what is measured is put in it.
  Calibration* calibration = nullptr;
  /// The most relative error that the outputs may have on the samples. Sensitive layers stay f32 until they meet it.
  std::optional<double> max_error;

  WeightPolicy weights;

  /// Quantises matmuls and convolutions to 8 bits, with ranges from the samples.
  Quantization quantize = Quantization::kNone;
  CalibrationMethod calibration_method = CalibrationMethod::kPercentile;

  /// Whether the importer's checks of indices and divisors stay.
  bool keeps_checks = true;

  /// For finding a faulty rule.
  std::set<std::string> disabled_rules;
  std::optional<int64_t> max_rewrites;
};

Graph optimise(Graph graph, const PassOptions& options);

}  // namespace temper

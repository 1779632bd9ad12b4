// The calibration data of a build, read once and checked.
#pragma once

#include <vector>

#include "passes/precision/samples.h"
#include "temper/engine.h"

namespace temper {

/// The samples run on the CPU, so that every machine chooses alike. Where the inputs have a fixed batch size, samples
/// with other batch sizes are regrouped to fit it. `graph` is the model as it was imported.
Samples calibration_samples(const Graph& graph, const std::vector<TensorInfo>& inputs, const BuildOptions& options);

}  // namespace temper

// Running graphs other than an engine's own: for calibration, and for verification.
#pragma once

#include <memory>
#include <vector>

#include "backends/device.h"
#include "passes/precision/samples.h"
#include "temper/engine.h"

namespace temper {

/// Each runner makes an untuned plan for its graph, at the sizes of its first inputs.
MakeRunner runner_on(std::shared_ptr<Device> device);

/// The caller's tensors, dense, in the order and the layouts of the graph's inputs.
Tensors in_graph_order(const std::vector<TensorInfo>& inputs, const TensorMap& given);

}  // namespace temper

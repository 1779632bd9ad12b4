// Engines on disk, under a hash of all that they were built from: nodes, weights, shapes, options and Temper's release.
#pragma once

#include <vector>

#include "onnxruntime/graph.h"
#include "onnxruntime/settings.h"

namespace temper::ort {

/// `network` is `graph` with inputs of these shapes. A cache that cannot be read or written costs only time.
Engine load_or_build(const Network& network, const Graph& graph, const std::vector<Shape>& shapes,
                     const Settings& settings, const OrtLogger& logger);

}  // namespace temper::ort

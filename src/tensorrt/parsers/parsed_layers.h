// Which of TensorRT's layers an ONNX node is shown as. That is only for programs that walk a network: the node itself
// is what is built.
#pragma once

#include "tensorrt/network/graph.h"

namespace temper::tensorrt {

/// With the settings that can be read from the node. It has no outputs yet.
LayerState& add_layer_like(Graph& graph, const ParsedModel::Layer& node, std::vector<TensorState*> inputs);

}  // namespace temper::tensorrt

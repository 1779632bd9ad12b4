// Adding a plugin to a network. One that can be cloned is, so the caller's may go at once.
#pragma once

#include "tensorrt/network/graph.h"

namespace temper::tensorrt {

using TensorStates = std::vector<TensorState*>;

LayerState& add_plugin_layer(Graph& graph, const TensorStates& inputs, IPlugin& plugin);
LayerState& add_plugin_layer(Graph& graph, const TensorStates& inputs, IPluginV2& plugin);
LayerState& add_plugin_layer(Graph& graph, TensorStates inputs, const TensorStates& shape_inputs, IPluginV3& plugin);
/// The plugin's shape inputs come last.
LayerState& add_plugin_layer(Graph& graph, const TensorStates& inputs, std::shared_ptr<UserPlugin> plugin);

}  // namespace temper::tensorrt

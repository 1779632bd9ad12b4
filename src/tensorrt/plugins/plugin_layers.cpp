#include "tensorrt/plugins/plugin_layers.h"

#include "tensorrt/network/emitter.h"
#include "tensorrt/plugins/built_in.h"

namespace temper::tensorrt {
namespace {

Attributes attributes_of(const BuiltIn& plugin) {
  Attributes attributes = plugin.fields;
  if (!plugin.version.empty()) attributes["plugin_version"] = plugin.version;
  return attributes;
}

Operands built_in_inputs(Emitter& e) {
  Operands inputs;
  for (int index = 0; index < std::ssize(e.layer->inputs); ++index) inputs.push_back(e.for_each_item(e.in(index)));
  return inputs;
}

LayerState& add_built_in(Graph& graph, std::unique_ptr<ILayer> api, LayerType type, const TensorStates& inputs,
                         const BuiltIn& plugin) {
  LayerState& layer = graph.add_layer(std::move(api), type, inputs, 0);
  try {
    layer.built_in = std::make_shared<BuiltIn>(plugin);
    layer.built_in_object.reset(make_built_in(plugin), [](IPluginV2* object) { object->destroy(); });
    Emitter e(graph.scratch(), layer.name, &layer);
    std::vector<std::string> names;
    for (const Operand& input : built_in_inputs(e)) names.push_back(input.name);
    // Nothing says how many results it has, but asking for too many is an error.
    const auto fault_with = [&](size_t count) {
      return e.lowering.network().check(plugin.type, names, attributes_of(plugin), static_cast<int>(count));
    };
    if (const std::optional<Error> fault = fault_with(1)) throw Error(*fault);
    do graph.add_output(layer);
    while (!fault_with(layer.outputs.size() + 1));
  } catch (...) {
    graph.remove_last_layer();
    throw;
  }
  return layer;
}

PluginTensor plugin_tensor(const Operand& x, DType dtype) {
  PluginTensor tensor{data_type_of(dtype)};
  for (int axis = 0; axis < x.rank(); ++axis)
    tensor.sizes.push_back(x.shape[axis] >= 0 ? std::to_string(x.shape[axis]) : x.dim_names[axis]);
  return tensor;
}

/// Converts the inputs to the first types that the plugin accepts, and gives its outputs for those.
PluginTensors negotiate(Emitter& e, UserPlugin& plugin, Operands& inputs) {
  const int count = static_cast<int>(inputs.size()) - plugin.shape_input_count;
  const bool may_convert = !e.lowering.graph().is_strongly_typed();
  for (const std::optional<DType> real : {std::optional<DType>(), {DType::kF32}, {DType::kF16}}) {
    for (const DType integer : {DType::kI64, DType::kI32}) {
      if (!may_convert && (real || integer != DType::kI64)) continue;
      PluginTensors tensors;
      for (const Operand& x : inputs)
        tensors.push_back(plugin_tensor(x, is_real(x.dtype)         ? real.value_or(x.dtype)
                                           : x.dtype == DType::kI64 ? integer
                                                                    : x.dtype));
      PluginTensors outputs = plugin.outputs_for(tensors);
      Descriptions all;
      for (int index = 0; index < count; ++index) all.push_back(tensors[index].description());
      for (const PluginTensor& output : outputs) all.push_back(output.description());
      if (!plugin.supports(all, count)) continue;
      for (int index = 0; index < count; ++index) inputs[index] = e.cast(inputs[index], dtype_of(tensors[index].type));
      return outputs;
    }
  }
  fail(Code::kUnsupported, "the plugin accepts its inputs in the linear format neither as they are{}",
       may_convert ? " nor as FP32, FP16 or INT32" : " nor otherwise, since types are strong");
}

/// The plugin wrote densely, into room for the upper bounds.
Operand trimmed(Emitter& e, const Operand& x, const PluginTensor& described, const Operands& results) {
  if (described.size_outputs.empty()) return x;
  Operands sizes;
  for (int axis = 0; axis < x.rank(); ++axis) sizes.push_back(e.sizes(x, axis, axis + 1));
  for (const auto& [axis, output] : described.size_outputs) {
    if (output >= std::ssize(results)) fail(Code::kInvalidArgument, "its size tensor {} is not an output", output);
    sizes[axis] = e.reshape(e.cast(results[output], DType::kI64), e.list({1}));
  }
  const Operand shape = e.join_lists(sizes);
  return e.reshape(e.op("Slice", {e.op("Reshape", {x, e.list({-1})}), e.list({0}), e.op("ReduceProd", {shape})}),
                   shape);
}

Operands lower_plugin(Emitter& e) {
  const LayerState& layer = *e.layer;
  const int output_count = static_cast<int>(layer.outputs.size());
  if (layer.built_in)
    return e.ops(output_count, layer.built_in->type, built_in_inputs(e), attributes_of(*layer.built_in));
  UserPlugin& plugin = *layer.plugin;
  Operands inputs;
  for (int index = 0; index < std::ssize(layer.inputs); ++index) {
    if (index < std::ssize(layer.inputs) - plugin.shape_input_count) {
      inputs.push_back(e.for_each_item(e.in(index)));
    } else {
      const Operand values = e.op("Reshape", {e.integers(index), e.list({-1})});
      inputs.push_back(e.op("ConstantOfShape", {e.join_lists({e.list({0}), values})}));
    }
  }
  const PluginTensors outputs = negotiate(e, plugin, inputs);
  const Operands results =
      e.ops(output_count, kBridgeName, inputs, {{kRecordField, enter_plugin(e.lowering, layer.name, layer.plugin)}});
  Operands finished;
  for (int index = 0; index < output_count; ++index) {
    const Operand x = trimmed(e, results[index], outputs.at(index), results);
    // What follows expects the floats that went in.
    const bool was_converted = is_real(x.dtype) && layer.has_input(0) && inputs[0].dtype == x.dtype;
    const DType given = was_converted ? e.lowering.operand(*layer.inputs[0]).dtype : x.dtype;
    finished.push_back(e.cast(x, given));
  }
  return finished;
}

}  // namespace

LayerState& add_plugin_layer(Graph& graph, const TensorStates& inputs, std::shared_ptr<UserPlugin> plugin) {
  std::unique_ptr<ILayer> api(plugin->v1 != nullptr   ? static_cast<ILayer*>(new IPluginLayer)
                              : plugin->v2 != nullptr ? static_cast<ILayer*>(new IPluginV2Layer)
                                                      : new IPluginV3Layer);
  const LayerType type = plugin->v1 != nullptr   ? LayerType::kPLUGIN
                         : plugin->v2 != nullptr ? LayerType::kPLUGIN_V2
                                                 : LayerType::kPLUGIN_V3;
  LayerState& layer = graph.add_layer(std::move(api), type, inputs, plugin->output_count());
  layer.plugin = std::move(plugin);
  return layer;
}

LayerState& add_plugin_layer(Graph& graph, const TensorStates& inputs, IPlugin& plugin) {
  graph.suggest_batch(Graph::Batch::kImplicit);
  if (const BuiltIn* const own = plugin.temperBuiltIn())
    return add_built_in(graph, std::make_unique<IPluginLayer>(), LayerType::kPLUGIN, inputs, *own);
  return add_plugin_layer(graph, inputs, std::make_shared<UserPlugin>(plugin));
}

LayerState& add_plugin_layer(Graph& graph, const TensorStates& inputs, IPluginV2& plugin) {
  if (const BuiltIn* const own = plugin.temperBuiltIn())
    return add_built_in(graph, std::make_unique<IPluginV2Layer>(), LayerType::kPLUGIN_V2, inputs, *own);
  return add_plugin_layer(graph, inputs, std::make_shared<UserPlugin>(plugin.clone()));
}

LayerState& add_plugin_layer(Graph& graph, TensorStates inputs, const TensorStates& shape_inputs, IPluginV3& plugin) {
  const auto clone = std::make_shared<UserPlugin>(plugin.clone());
  clone->shape_input_count = static_cast<int>(shape_inputs.size());
  inputs.insert(inputs.end(), shape_inputs.begin(), shape_inputs.end());
  return add_plugin_layer(graph, inputs, clone);
}

LowerTable plugin_layers() {
  return {
      {LayerType::kPLUGIN, lower_plugin}, {LayerType::kPLUGIN_V2, lower_plugin}, {LayerType::kPLUGIN_V3, lower_plugin}};
}

}  // namespace temper::tensorrt

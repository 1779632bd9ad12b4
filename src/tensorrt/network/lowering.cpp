#include "tensorrt/network/lowering.h"

#include <algorithm>
#include <cmath>

#include "tensorrt/network/emitter.h"
#include "tensorrt/plugins/user_plugin.h"

namespace temper::tensorrt {
namespace {

// The first with every operator that is used here.
constexpr int kOpset = 24;

LowerLayer function_for(LayerType type) {
  static const LowerTable kAll = [] {
    LowerTable all;
    for (LowerTable part :
         {window_layers(), arithmetic_layers(), axis_layers(), movement_layers(), recurrent_layers(), plugin_layers()})
      all.merge(part);
    return all;
  }();
  TEMPER_CHECK(kAll.contains(type));
  return kAll.at(type);
}

/// An INT8 port of a weakly typed network holds floats, on the scale of its dynamic range.
std::optional<double> port_scale(const TensorState& port) {
  if (port.type != DataType::kINT8 || !port.api.dynamicRangeIsSet() || port.graph->is_strongly_typed()) return {};
  return std::max(std::abs(port.range.first), std::abs(port.range.second)) / 127.0;
}

/// A reshape that only fits if every element of the condition is true. So it is checked as soon as its shapes are
/// known.
Operand checked_by(Lowering& lowering, const LayerState& assertion, const Operand& x) {
  Emitter e(lowering, text("assertion failed: {}", assertion.text), &assertion);
  const Operand all = e.op("ReduceMin", {e.cast(e.in(0), DType::kI64)}, {{"keepdims", 0}});
  const Operand one = e.reshape(e.list({1}), e.unsqueeze(all, {0}));
  return e.reshape(x, e.op("Mul", {e.op("Shape", {x}), e.op("Shape", {one})}));
}

}  // namespace

Lowering::Lowering(Graph& graph) : shared_(std::make_shared<Shared>(Shared{graph, true})), network_(kOpset) {}

Lowering::Lowering(Lowering& outer, const Region& region)
    : shared_(outer.shared_), outer_(&outer), inside_(layers_inside(region)), network_(outer.network_.subgraph()) {}

Lowering::Lowering(Graph& graph, const ShapeInputs& shape_inputs, int max_batch)
    : shared_(std::make_shared<Shared>(Shared{graph, false, max_batch, shape_inputs})), network_(kOpset) {
  if (graph.outputs.empty()) fail(Code::kInvalidArgument, "the network has no outputs: mark at least one");
  std::map<std::string, const TensorState*> ports;
  for (const auto* list : {&graph.inputs, &graph.outputs}) {
    for (const TensorState* port : *list) {
      if (ports.emplace(port->name, port).first->second != port)
        fail(Code::kInvalidArgument, "two inputs or outputs are named {}", quote(port->name));
      shared_->uses[port->name] = 1;
    }
  }
  for (const TensorState* input : graph.inputs) name_of(*input);
  for (const TensorState* output : graph.outputs) lower_output(*output, output == graph.outputs.front());
}

// ---- Names

std::string Lowering::fresh_name(const std::string& stem) {
  std::string name = stem;
  while (name.empty() || !shared_->uses.try_emplace(name, 1).second) name = text("{}#{}", stem, shared_->uses[stem]++);
  return name;
}

std::string stem_of(const std::string& name) {
  const size_t mark = name.find_last_not_of("0123456789");
  return mark != std::string::npos && mark + 1 < name.size() && name[mark] == '#' ? name.substr(0, mark) : name;
}

std::string Lowering::name_operator(const std::string& stem, const LayerState* layer) {
  std::string name = fresh_name(stem);
  if (layer != nullptr && layer->precision && !is_scratch()) result().operators[layer].push_back(name);
  return name;
}

const std::string* Lowering::find(const TensorState& tensor) const {
  const auto found = names_.find(&tensor);
  return found != names_.end() ? &found->second : nullptr;
}

// Under its own name, by which a calibration cache knows it.
void Lowering::define(const TensorState& tensor, const Operand& value) {
  names_[&tensor] = is_scratch() ? value.name : network_.add("Identity", {value.name}, {}, fresh_name(tensor.name));
}

Operand Lowering::add_weights(const Tensor& values, const void* address, const std::string& default_name) {
  const auto named = graph().weight_names.find(address);
  if (named == graph().weight_names.end() || is_scratch())
    return describe(network_.borrow_weight(values, fresh_name(default_name)));
  // Layers that share named weights are refitted together.
  const auto [known, is_new] = shared_->named_weights.try_emplace(address);
  if (is_new) known->second = describe(network_.borrow_weight(values, fresh_name(named->second)));
  Emitter e(*this, default_name);
  return known->second.shape == values.shape() ? known->second : e.reshape(known->second, e.list(values.shape()));
}

Operand Lowering::add_parameter(const std::string& stem, const Operand& like) {
  std::vector<Network::Size> shape;
  for (int axis = 0; axis < like.rank(); ++axis)
    shape.push_back(like.shape[axis] >= 0 ? Network::Size(like.shape[axis]) : like.dim_names[axis]);
  return describe(network_.input(fresh_name(stem), like.dtype, shape));
}

// ---- The walk

Lowering& Lowering::owner_of(const TensorState& tensor) {
  return outer_ == nullptr || inside_.contains(tensor.producer) ? *this : outer_->owner_of(tensor);
}

std::vector<const TensorState*> Lowering::needs_of(const TensorState& tensor) const {
  const LayerState* const layer = tensor.producer;
  if (layer == nullptr || layer->leaves_region()) return {};
  if (layer->type == LayerType::kRECURRENCE) return {layer->inputs[0]};
  std::vector<const TensorState*> needs(layer->inputs.begin(), layer->inputs.end());
  std::erase(needs, nullptr);
  return needs;
}

// Without recursion, since a chain may have a hundred thousand layers.
const std::string& Lowering::name_of(const TensorState& wanted) {
  if (Lowering& owner = owner_of(wanted); &owner != this) return owner.name_of(wanted);
  std::vector<const TensorState*> path = {&wanted};
  std::unordered_set<const TensorState*> opened;
  while (!path.empty()) {
    const TensorState& tensor = *path.back();
    if (!names_.contains(&tensor) && opened.insert(&tensor).second) {
      const std::vector<const TensorState*> needs = needs_of(tensor);
      for (auto need = needs.rbegin(); need != needs.rend(); ++need) {
        if (&owner_of(**need) != this || names_.contains(*need)) continue;
        if (opened.contains(*need)) fail(Code::kInvalidArgument, "tensor {} depends on itself", quote((*need)->name));
        path.push_back(*need);
      }
      continue;
    }
    if (!names_.contains(&tensor)) lower(tensor);
    path.pop_back();
  }
  return names_.at(&wanted);
}

void Lowering::lower(const TensorState& tensor) {
  const PluginScope scope(result().plugins);
  if (tensor.weight) {
    names_[&tensor] = network_.weight(*tensor.weight, fresh_name(tensor.name));
  } else if (tensor.producer == nullptr) {
    at_place([&] { return "input " + quote(tensor.name); }, [&] { lower_input(tensor); });
  } else if (tensor.producer->parsed) {
    lower_parsed(*tensor.producer);
  } else if (tensor.producer->whole) {
    lower_whole(*tensor.producer);
  } else if (tensor.producer->leaves_region()) {
    const Region& region = *tensor.producer->region;
    if (!open_regions_.insert(&region).second)
      fail(Code::kInvalidArgument, "{} needs its own result", quote(region.name));
    const std::shared_ptr<void> close(nullptr, [&](void*) { open_regions_.erase(&region); });
    at_place([&] { return quote(region.name); }, [&] { lower_region(*this, region); });
  } else {
    at_place([&] { return "layer " + quote(tensor.producer->name); }, [&] { lower_layer(*tensor.producer); });
  }
}

// ---- Ports

void Lowering::lower_input(const TensorState& input) {
  if (input.dims.nbDims < 0)
    fail(Code::kInvalidArgument, "the model does not say what rank it has: set its dimensions");
  const std::string name = is_scratch() ? fresh_name(input.name) : input.name;
  Emitter e(*this, input.name);
  const auto offsets = shared_->shape_inputs.find(input.name);
  std::vector<Network::Size> shape;
  if (offsets != shared_->shape_inputs.end()) {
    shape.assign(offsets->second.size() + 1, "");
    shape[0] = 0;
  } else {
    if (e.batch_axes > 0) shape.emplace_back("batch");
    for (int axis = 0; axis < input.dims.nbDims; ++axis) {
      const int64_t size = input.dims.d[axis];
      shape.push_back(size >= 0 ? Network::Size(size) : optional_text(input.api.getDimensionName(axis)));
    }
  }
  Operand x = describe(network_.input(name, dtype_of(*input.type), shape));
  if (offsets != shared_->shape_inputs.end()) {
    const Operand values = e.op("Add", {e.sizes(x, 1, x.rank()), e.list(offsets->second)});
    x = e.cast(e.reshape(values, e.list(sizes_of(input.dims))), x.dtype);
  }
  if (const std::optional<double> scale = port_scale(input))
    x = e.op("Mul", {e.cast(x, DType::kF32), e.scalar(*scale, DType::kF32)});
  names_[&input] = e.cast(x, input.model_type.value_or(x.dtype)).name;
}

void Lowering::lower_output(const TensorState& output, bool carries_assertions) {
  if (output.is_input)
    fail(Code::kInvalidArgument, "{} is both an input and an output: add an identity", quote(output.name));
  Emitter e(*this, output.name);
  // It is only described if it must be, since a parsed tensor may have an open rank.
  std::string name = name_of(output);
  if (e.batch_axes > 0) name = e.for_each_item(describe(name)).name;
  if (const std::optional<double> scale = port_scale(output); scale && is_real(describe(name).dtype)) {
    const Operand x = describe(name);
    name = e.op("QuantizeLinear", {x, e.scalar(*scale, x.dtype)}, {{"output_dtype", element_code_of(DType::kI8)}}).name;
  }
  if (output.gives_floats_for_doubles && !output.type) {
    try {
      if (describe(name).dtype == DType::kF64) name = e.cast(describe(name), DType::kF32).name;
    } catch (const Error& error) {
      if (error.code() != Code::kUnsupported) throw;
    }
  }
  if (output.type) name = e.cast(describe(name), dtype_of(*output.type)).name;
  for (size_t index = 0; carries_assertions && index < graph().layers.size(); ++index) {
    const LayerState& layer = graph().layers[index];
    if (layer.type == LayerType::kASSERTION) name = checked_by(*this, layer, describe(name)).name;
  }
  network_.mark_output(network_.add("Identity", {name}, {}, output.name));
}

// ---- Layers

void Lowering::lower_layer(const LayerState& layer) {
  if (layer.region != nullptr) return define(*layer.outputs[0], stand_in_for(*this, layer));
  Emitter e(*this, layer.name, &layer);
  Operands results = function_for(layer.type)(e);
  TEMPER_CHECK(results.size() == layer.outputs.size());
  for (const auto& [index, type] : layer.output_types) {
    // INT8 for floats only allows a quantisation that the build is free to make anyway.
    if (type != DataType::kINT8 || !is_real(results[index].dtype))
      results[index] = e.cast(results[index], dtype_of(type));
  }
  for (size_t index = 0; index < results.size(); ++index) define(*layer.outputs[index], results[index]);
}

void Lowering::lower_parsed(const LayerState& layer) {
  const auto& [model, index, is_edited] = *layer.parsed;
  if (is_edited) {
    throw Error(Code::kUnsupported, text("layer {} was parsed, so its settings cannot change", quote(layer.name)))
        .add_note("add a layer in its place, and give its output to the readers with setInput");
  }
  std::vector<std::string> inputs;
  for (const TensorState* input : layer.inputs) inputs.push_back(input != nullptr ? name_of(*input) : "");
  std::vector<std::string> results = model.layers()[index].outputs;
  std::vector<std::string> names;
  for (std::string& result : results)
    if (!result.empty()) result = names.emplace_back(fresh_name(layer.outputs[names.size()]->name));
  model.add_layer(network_, index, layer.name, inputs, results);
  if (layer.precision && !is_scratch()) result().operators[&layer].push_back(layer.name);
  for (size_t i = 0; i < names.size(); ++i) names_[layer.outputs[i]] = names[i];
}

void bind_plugins(Lowering& lowering, const WholeModel& whole, ParsedModel::Part& part) {
  for (const auto& [name, plugin] : whole.plugins) {
    part.fields[name + ".plugin"] = kBridgeName;
    part.fields[text("{}.{}", name, kRecordField)] = enter_plugin(lowering, name, plugin);
  }
}

void Lowering::lower_whole(const LayerState& layer) {
  const WholeModel& whole = *layer.whole;
  // Plugins are configured for the shapes that they were last asked about.
  if (!is_scratch() && !whole.plugins.empty()) graph().info(*layer.outputs.front());
  ParsedModel::Part part = whole.part;
  bind_plugins(*this, whole, part);
  std::map<std::string, std::string> inputs;
  for (size_t i = 0; i < whole.ports.size(); ++i) inputs[whole.ports[i]] = name_of(*layer.inputs[i]);
  std::vector<std::string> results;
  for (const TensorState* output : layer.outputs) results.push_back(fresh_name(output->name));
  whole.model.add_whole(network_, part, inputs, results);
  for (size_t i = 0; i < results.size(); ++i) names_[layer.outputs[i]] = results[i];
}

}  // namespace temper::tensorrt

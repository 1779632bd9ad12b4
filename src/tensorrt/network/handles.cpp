// The methods of tensors, layers, loops and conditionals.
#include <algorithm>

#include "tensorrt/network/graph.h"
#include "tensorrt/plugins/user_plugin.h"

namespace nvinfer1 {
namespace {

/// Beyond those that it was made with, a layer takes only the inputs that stand in for its settings.
int most_inputs(const LayerState& layer) {
  static const std::map<LayerType, int> kMost = {{LayerType::kCONVOLUTION, 3},
                                                 {LayerType::kDECONVOLUTION, 3},
                                                 {LayerType::kFULLY_CONNECTED, 3},
                                                 {LayerType::kRNN_V2, 4},
                                                 {LayerType::kSHUFFLE, 2},
                                                 {LayerType::kSLICE, 6},
                                                 {LayerType::kRESIZE, 2},
                                                 {LayerType::kTOPK, 2},
                                                 {LayerType::kFILL, 3},
                                                 {LayerType::kQUANTIZE, 3},
                                                 {LayerType::kDEQUANTIZE, 3},
                                                 {LayerType::kNMS, 5},
                                                 {LayerType::kRECURRENCE, 2},
                                                 {LayerType::kLOOP_OUTPUT, 2},
                                                 {LayerType::kDYNAMIC_QUANTIZE, 2},
                                                 {LayerType::kROTARY_EMBEDDING, 4},
                                                 {LayerType::kATTENTION_OUTPUT, 4}};
  return kMost.contains(layer.type) && !layer.parsed ? kMost.at(layer.type) : static_cast<int>(layer.inputs.size());
}

void require_output(const LayerState& layer, int index) {
  if (index < 0 || index >= std::ssize(layer.outputs))
    fail(Code::kInvalidArgument, "layer {} has no output {}", quote(layer.name), index);
}

template <class Layer>
Layer* add_boundary(Region& region, LayerType type, std::initializer_list<ITensor*> inputs, int output_count = 1) {
  return attempt<Layer*>(region.graph->reporter(), nullptr, [&] {
    std::vector<TensorState*> operands;
    for (const ITensor* input : inputs) operands.push_back(&region.graph->own(input));
    LayerState& layer = region.graph->add_layer(std::make_unique<Layer>(), type, operands, output_count);
    layer.region = &region;
    region.boundary.push_back(&layer);
    region.graph->changed(layer);
    return static_cast<Layer*>(layer.api.get());
  });
}

}  // namespace

// ---- Tensors

void ITensor::setName(const char* name) noexcept {
  attempt(state->graph->reporter(), [&] { state->name = required_text(name, "the name of a tensor"); });
}

const char* ITensor::getName() const noexcept { return state->name.c_str(); }

void ITensor::setDimensions(const Dims& dims) noexcept {
  attempt(state->graph->reporter(), [&] {
    if (!state->is_input) fail(Code::kInvalidArgument, "{} is not an input, so its shape is given", quote(state->name));
    sizes_of(dims);
    state->dims = dims;
    state->graph->changed(*state);
  });
}

Dims ITensor::getDimensions() const noexcept {
  if (state->is_input) return state->dims;
  return attempt(state->graph->reporter(), kNoDims, [&] {
    const Sizes shape = state->graph->info(*state).shape;
    return dims_of(state->graph->has_implicit_batch() ? without_batch(shape) : shape);
  });
}

void ITensor::setDimensionName(int32_t axis, const char* name) noexcept {
  attempt(state->graph->reporter(), [&] {
    if (!state->is_input || axis < 0 || axis >= state->dims.nbDims)
      fail(Code::kInvalidArgument, "{} is not an input with an axis {}", quote(state->name), axis);
    state->dim_names.erase(axis);
    if (name != nullptr) state->dim_names[axis] = name;
    state->graph->changed(*state);
  });
}

const char* ITensor::getDimensionName(int32_t axis) const noexcept {
  return state->dim_names.contains(axis) ? state->dim_names[axis].c_str() : nullptr;
}

void ITensor::setType(DataType type) noexcept {
  attempt(state->graph->reporter(), [&] {
    dtype_of(type);
    state->type = type;
    state->graph->changed(*state);
  });
}

DataType ITensor::getType() const noexcept {
  if (state->type) return *state->type;
  return attempt(state->graph->reporter(), DataType::kFLOAT, [&] {
    const DType dtype = state->graph->info(*state).dtype;
    return data_type_of(dtype == DType::kF64 && state->gives_floats_for_doubles ? DType::kF32 : dtype);
  });
}

bool ITensor::isNetworkInput() const noexcept { return state->is_input; }
bool ITensor::isNetworkOutput() const noexcept { return state->is_output; }

bool ITensor::isShapeTensor() const noexcept {
  return attempt(state->graph->reporter(), false, [&] {
    const int rank = state->graph->rank_of(*state);
    return (rank == 0 || rank == 1) && state->graph->decides_shape(*state);
  });
}

bool ITensor::isExecutionTensor() const noexcept { return state->is_output || !isShapeTensor(); }

bool ITensor::setDynamicRange(float min, float max) noexcept {
  return attempt(state->graph->reporter(), [&] {
    if (!(min <= max)) fail(Code::kInvalidArgument, "{} is given the range {} to {}", quote(state->name), min, max);
    state->range = {min, max};
    if (state->type == DataType::kINT8) state->graph->changed(*state);
  });
}

void ITensor::resetDynamicRange() noexcept { state->range = {0, -1}; }
float ITensor::getDynamicRangeMin() const noexcept { return state->range.first; }
float ITensor::getDynamicRangeMax() const noexcept { return state->range.second; }

// ---- Layers

void ILayer::changed() noexcept {
  if (state->parsed) state->parsed->is_edited = true;
  attempt(state->graph->reporter(), [&] { state->graph->changed(*state); });
}

void ILayer::temperKeep(std::shared_ptr<const void> owner) noexcept { state->kept.push_back(std::move(owner)); }
LayerType ILayer::getType() const noexcept { return state->type; }

void ILayer::setName(const char* name) noexcept {
  attempt(state->graph->reporter(), [&] { state->name = required_text(name, "the name of a layer"); });
}

const char* ILayer::getName() const noexcept { return state->name.c_str(); }

void ILayer::setMetadata(const char* metadata) noexcept {
  attempt(state->graph->reporter(), [&] { state->metadata = optional_text(metadata); });
}

const char* ILayer::getMetadata() const noexcept { return state->metadata.c_str(); }
int32_t ILayer::getNbInputs() const noexcept { return static_cast<int32_t>(state->inputs.size()); }
int32_t ILayer::getNbOutputs() const noexcept { return static_cast<int32_t>(state->outputs.size()); }

ITensor* ILayer::getInput(int32_t index) const noexcept {
  return state->has_input(index) ? &state->inputs[index]->api : nullptr;
}

ITensor* ILayer::getOutput(int32_t index) const noexcept {
  return index >= 0 && index < getNbOutputs() ? &state->outputs[index]->api : nullptr;
}

void ILayer::setInput(int32_t index, ITensor& tensor) noexcept {
  attempt(state->graph->reporter(), [&] {
    if (index < 0 || index >= most_inputs(*state))
      fail(Code::kInvalidArgument, "layer {} has no input {}", quote(state->name), index);
    state->graph->set_input(*state, index, state->graph->own(&tensor));
  });
}

void ILayer::setPrecision(DataType type) noexcept { state->precision = type; }
DataType ILayer::getPrecision() const noexcept { return state->precision.value_or(DataType::kFLOAT); }
bool ILayer::precisionIsSet() const noexcept { return state->precision.has_value(); }
void ILayer::resetPrecision() noexcept { state->precision.reset(); }

void ILayer::setOutputType(int32_t index, DataType type) noexcept {
  attempt(state->graph->reporter(), [&] {
    require_output(*state, index);
    dtype_of(type);
    state->output_types[index] = type;
    state->graph->changed(*state);
  });
}

DataType ILayer::getOutputType(int32_t index) const noexcept {
  return attempt(state->graph->reporter(), DataType::kFLOAT, [&] {
    require_output(*state, index);
    return outputTypeIsSet(index) ? state->output_types[index] : getOutput(index)->getType();
  });
}

bool ILayer::outputTypeIsSet(int32_t index) const noexcept { return state->output_types.contains(index); }

void ILayer::resetOutputType(int32_t index) noexcept {
  state->output_types.erase(index);
  attempt(state->graph->reporter(), [&] { state->graph->changed(*state); });
}

bool IEinsumLayer::setEquation(const char* equation) noexcept {
  changed();
  return attempt(state->graph->reporter(), [&] { state->text = required_text(equation, "the equation"); });
}

const char* IEinsumLayer::getEquation() const noexcept { return state->text.c_str(); }

void IAssertionLayer::setMessage(const char* message) noexcept {
  attempt(state->graph->reporter(), [&] { state->text = optional_text(message); });
}

const char* IAssertionLayer::getMessage() const noexcept { return state->text.c_str(); }

IPluginV2& IPluginV2Layer::getPlugin() noexcept { return state->plugin ? *state->plugin->v2 : *state->built_in_object; }
IPluginV3& IPluginV3Layer::getPlugin() noexcept { return *state->plugin->v3; }

// ---- Loops and conditionals

void IRegion::setName(const char* name) noexcept {
  attempt(state->graph->reporter(), [&] { state->name = required_text(name, "the name"); });
}

const char* IRegion::getName() const noexcept { return state->name.c_str(); }

ILoop* ILoopBoundaryLayer::getLoop() const noexcept { return static_cast<ILoop*>(state->region->api.get()); }

IIfConditional* IIfConditionalBoundaryLayer::getConditional() const noexcept {
  return static_cast<IIfConditional*>(state->region->api.get());
}

IRecurrenceLayer* ILoop::addRecurrence(ITensor& initialValue) noexcept {
  return add_boundary<IRecurrenceLayer>(*state, LayerType::kRECURRENCE, {&initialValue});
}

ITripLimitLayer* ILoop::addTripLimit(ITensor& tensor, TripLimit limit) noexcept {
  auto* const layer = add_boundary<ITripLimitLayer>(*state, LayerType::kTRIP_LIMIT, {&tensor}, 0);
  return layer != nullptr && layer->setTripLimit(limit) ? layer : nullptr;
}

IIteratorLayer* ILoop::addIterator(ITensor& tensor, int32_t axis, bool reverse) noexcept {
  auto* const layer = add_boundary<IIteratorLayer>(*state, LayerType::kITERATOR, {&tensor});
  return layer != nullptr && layer->setAxis(axis) && layer->setReverse(reverse) ? layer : nullptr;
}

ILoopOutputLayer* ILoop::addLoopOutput(ITensor& tensor, LoopOutput kind, int32_t axis) noexcept {
  auto* const layer = add_boundary<ILoopOutputLayer>(*state, LayerType::kLOOP_OUTPUT, {&tensor});
  return layer != nullptr && layer->setLoopOutput(kind) && layer->setAxis(axis) ? layer : nullptr;
}

IConditionLayer* IIfConditional::setCondition(ITensor& condition) noexcept {
  return add_boundary<IConditionLayer>(*state, LayerType::kCONDITION, {&condition}, 0);
}

IIfConditionalInputLayer* IIfConditional::addInput(ITensor& input) noexcept {
  return add_boundary<IIfConditionalInputLayer>(*state, LayerType::kCONDITIONAL_INPUT, {&input});
}

IIfConditionalOutputLayer* IIfConditional::addOutput(ITensor& ifTrue, ITensor& ifFalse) noexcept {
  return add_boundary<IIfConditionalOutputLayer>(*state, LayerType::kCONDITIONAL_OUTPUT, {&ifTrue, &ifFalse});
}

}  // namespace nvinfer1

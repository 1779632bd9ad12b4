// The methods of `INetworkDefinition`. Adding a layer only records it: it is checked when a shape is asked for.
#include <algorithm>

#include "tensorrt/network/graph.h"
#include "tensorrt/plugins/plugin_layers.h"

namespace nvinfer1 {
namespace {

using Inputs = std::vector<ITensor*>;

Inputs list_of(ITensor* const* inputs, int32_t count) {
  return inputs != nullptr && count > 0 ? Inputs(inputs, inputs + count) : Inputs();
}

std::vector<TensorState*> own_all(const Graph& graph, const Inputs& inputs) {
  std::vector<TensorState*> operands;
  for (const ITensor* input : inputs) operands.push_back(&graph.own(input));
  return operands;
}

ILayer* add_layer(Graph& graph, std::unique_ptr<ILayer> api, LayerType type, const Inputs& inputs, int output_count) {
  return attempt<ILayer*>(graph.reporter(), nullptr, [&] {
    if (inputs.empty() && type != LayerType::kCONSTANT && type != LayerType::kFILL)
      fail(Code::kInvalidArgument, "the layer is given no inputs");
    return graph.add_layer(std::move(api), type, own_all(graph, inputs), output_count).api.get();
  });
}

/// `set_up` is only called if the layer was added.
template <class Layer, class SetUp = void (*)(Layer&)>
Layer* add(Graph& graph, LayerType type, const Inputs& inputs, SetUp set_up = [](Layer&) {}, int output_count = 1) {
  auto* const layer =
      static_cast<Layer*>(add_layer(graph, std::unique_ptr<ILayer>(new Layer), type, inputs, output_count));
  if (layer != nullptr) set_up(*layer);
  return layer;
}

Dims filled_like(const Dims& dims, int64_t value) {
  Dims result = dims;
  std::ranges::fill(result.d, value);
  return result;
}

void set_up_window(IWindowLayer& layer, const Dims& size) {
  layer.setStrideNd(filled_like(size, 1));
  layer.setPaddingNd(filled_like(size, 0));
  Graph& graph = *layer.state->graph;
  if (graph.flags == 0 && size.nbDims == 2 && graph.rank_of(*layer.state->inputs[0]) == 3)
    graph.suggest_batch(Graph::Batch::kImplicit);
}

void set_up_kernel(IKernelLayer& layer, int64_t maps, const Dims& size, Weights kernel, Weights bias) {
  set_up_window(layer, size);
  layer.setNbOutputMaps(maps);
  layer.setKernelSizeNd(size);
  layer.setDilationNd(filled_like(size, 1));
  layer.setKernelWeights(kernel);
  layer.setBiasWeights(bias);
}

/// The default of several layers.
int channel_axis(const ILayer& layer) { return std::max(layer.state->graph->rank_of(*layer.state->inputs[0]) - 3, 0); }

template <class T>
T* item_at(const std::vector<T*>& items, int32_t index) {
  return index >= 0 && index < std::ssize(items) ? items[index] : nullptr;
}

}  // namespace

INetworkDefinition::INetworkDefinition(IBuilder& builder, NetworkDefinitionCreationFlags flags)
    : IReporting(builder.getLogger(), builder.getErrorRecorder()),
      graph(std::make_shared<Graph>(builder, flags)),
      mBuilder(&builder) {
  graph->network = this;
}

INetworkDefinition::~INetworkDefinition() { graph->network = nullptr; }

void INetworkDefinition::setName(const char* name) noexcept {
  attempt(this, [&] { graph->name = required_text(name, "the name of the network"); });
}

const char* INetworkDefinition::getName() const noexcept { return graph->name.c_str(); }
NetworkDefinitionCreationFlags INetworkDefinition::getFlags() const noexcept { return graph->flags; }
bool INetworkDefinition::hasImplicitBatchDimension() const noexcept { return graph->has_implicit_batch(); }
int32_t INetworkDefinition::getNbInputs() const noexcept { return static_cast<int32_t>(graph->inputs.size()); }
int32_t INetworkDefinition::getNbOutputs() const noexcept { return static_cast<int32_t>(graph->outputs.size()); }
int32_t INetworkDefinition::getNbLayers() const noexcept { return static_cast<int32_t>(graph->layers.size()); }

ITensor* INetworkDefinition::getInput(int32_t index) const noexcept {
  TensorState* const tensor = item_at(graph->inputs, index);
  return tensor != nullptr ? &tensor->api : nullptr;
}

ITensor* INetworkDefinition::getOutput(int32_t index) const noexcept {
  TensorState* const tensor = item_at(graph->outputs, index);
  return tensor != nullptr ? &tensor->api : nullptr;
}

ILayer* INetworkDefinition::getLayer(int32_t index) const noexcept {
  return index >= 0 && index < getNbLayers() ? graph->layers[index].api.get() : nullptr;
}

ITensor* INetworkDefinition::addInput(const char* name, DataType type, const Dims& dims) noexcept {
  return attempt<ITensor*>(this, nullptr, [&] {
    if (std::ranges::any_of(sizes_of(dims), [](int64_t size) { return size < -1; }))
      fail(Code::kInvalidArgument, "an input cannot have the shape {}", shape_text(sizes_of(dims)));
    const bool is_open = !is_fixed(sizes_of(dims));  // Those came with the explicit batch.
    if (is_open || graph->expects_implicit_batch)
      graph->suggest_batch(is_open ? Graph::Batch::kExplicit : Graph::Batch::kImplicit);
    return &graph->add_input(required_text(name, "the name of an input"), type, dims).api;
  });
}

void INetworkDefinition::markOutput(ITensor& tensor) noexcept { markOutputForShapes(tensor); }
void INetworkDefinition::unmarkOutput(ITensor& tensor) noexcept { unmarkOutputForShapes(tensor); }

bool INetworkDefinition::markOutputForShapes(ITensor& tensor) noexcept {
  return attempt(this, [&] { graph->mark_output(graph->own(&tensor)); });
}

bool INetworkDefinition::unmarkOutputForShapes(ITensor& tensor) noexcept {
  return attempt(this, [&] {
    graph->own(&tensor).is_output = false;
    std::erase(graph->outputs, tensor.state);
  });
}

void INetworkDefinition::removeTensor(ITensor& tensor) noexcept {
  attempt(this, [&] {
    const TensorState& state = graph->own(&tensor);
    if (!state.readers.empty() || state.is_output || state.producer != nullptr)
      fail(Code::kInvalidArgument, "tensor {} is in use, so it cannot be removed", quote(state.name));
    std::erase(graph->inputs, &state);
  });
}

bool INetworkDefinition::setWeightsName(Weights weights, const char* name) noexcept {
  return attempt(this, [&] { graph->weight_names[weights.values] = required_text(name, "the name of the weights"); });
}

// ---- Products and windows

IConvolutionLayer* INetworkDefinition::addConvolutionNd(ITensor& input, int64_t maps, const Dims& size, Weights kernel,
                                                        Weights bias) noexcept {
  return add<IConvolutionLayer>(*graph, LayerType::kCONVOLUTION, {&input},
                                [&](auto& layer) { set_up_kernel(layer, maps, size, kernel, bias); });
}

IDeconvolutionLayer* INetworkDefinition::addDeconvolutionNd(ITensor& input, int64_t maps, const Dims& size,
                                                            Weights kernel, Weights bias) noexcept {
  return add<IDeconvolutionLayer>(*graph, LayerType::kDECONVOLUTION, {&input},
                                  [&](auto& layer) { set_up_kernel(layer, maps, size, kernel, bias); });
}

IPoolingLayer* INetworkDefinition::addPoolingNd(ITensor& input, PoolingType type, const Dims& size) noexcept {
  return add<IPoolingLayer>(*graph, LayerType::kPOOLING, {&input}, [&](auto& layer) {
    set_up_window(layer, size);
    layer.setPoolingType(type);
    layer.setWindowSizeNd(size);
  });
}

IFullyConnectedLayer* INetworkDefinition::addFullyConnected(ITensor& input, int64_t channels, Weights kernel,
                                                            Weights bias) noexcept {
  return add<IFullyConnectedLayer>(*graph, LayerType::kFULLY_CONNECTED, {&input}, [&](auto& layer) {
    layer.setNbOutputChannels(channels);
    layer.setKernelWeights(kernel);
    layer.setBiasWeights(bias);
  });
}

IRNNv2Layer* INetworkDefinition::addRNNv2(ITensor& input, int32_t count, int32_t size, int32_t steps,
                                          RNNOperation op) noexcept {
  const auto set_up = [&](auto& layer) {
    layer.setLayerCount(count);
    layer.setHiddenSize(size);
    layer.setMaxSeqLength(steps);
    layer.setOperation(op);
  };
  return add<IRNNv2Layer>(*graph, LayerType::kRNN_V2, {&input}, set_up, op == RNNOperation::kLSTM ? 3 : 2);
}

IMatrixMultiplyLayer* INetworkDefinition::addMatrixMultiply(ITensor& a, MatrixOperation opA, ITensor& b,
                                                            MatrixOperation opB) noexcept {
  return add<IMatrixMultiplyLayer>(*graph, LayerType::kMATRIX_MULTIPLY, {&a, &b}, [&](auto& layer) {
    layer.setOperation(0, opA);
    layer.setOperation(1, opB);
  });
}

IEinsumLayer* INetworkDefinition::addEinsum(ITensor* const* inputs, int32_t count, const char* equation) noexcept {
  return add<IEinsumLayer>(*graph, LayerType::kEINSUM, list_of(inputs, count),
                           [&](auto& layer) { layer.setEquation(equation); });
}

IAttention* INetworkDefinition::addAttention(ITensor& query, ITensor& key, ITensor& value, AttentionNormalizationOp op,
                                             bool causal) noexcept {
  return add<IAttention>(*graph, LayerType::kATTENTION_OUTPUT, {&query, &key, &value}, [&](auto& layer) {
    layer.setNormalizationOperation(op);
    layer.setCausal(causal);
  });
}

IRotaryEmbeddingLayer* INetworkDefinition::addRotaryEmbedding(ITensor& input, ITensor& cosines, ITensor& sines,
                                                              bool interleaved, int32_t size) noexcept {
  return add<IRotaryEmbeddingLayer>(*graph, LayerType::kROTARY_EMBEDDING, {&input, &cosines, &sines}, [&](auto& layer) {
    layer.setInterleaved(interleaved);
    layer.setRotaryEmbeddingDim(size);
  });
}

IKVCacheUpdateLayer* INetworkDefinition::addKVCacheUpdate(ITensor& cache, ITensor& update, ITensor& indices,
                                                          KVCacheMode) noexcept {
  return add<IKVCacheUpdateLayer>(*graph, LayerType::kKVCACHE_UPDATE, {&cache, &update, &indices});
}

// ---- Element by element

IActivationLayer* INetworkDefinition::addActivation(ITensor& input, ActivationType type) noexcept {
  return add<IActivationLayer>(*graph, LayerType::kACTIVATION, {&input}, [&](auto& layer) {
    // Those of ONNX's operators of the same names.
    static const std::map<ActivationType, std::pair<float, float>> kDefaults = {
        {ActivationType::kLEAKY_RELU, {0.01F, 0}},     {ActivationType::kELU, {1, 0}},
        {ActivationType::kSELU, {1.67326F, 1.0507F}},  {ActivationType::kSOFTPLUS, {1, 1}},
        {ActivationType::kHARD_SIGMOID, {0.2F, 0.5F}}, {ActivationType::kSCALED_TANH, {1, 1}},
        {ActivationType::kTHRESHOLDED_RELU, {1, 0}}};
    layer.setActivationType(type);
    if (!kDefaults.contains(type)) return;
    layer.setAlpha(kDefaults.at(type).first);
    layer.setBeta(kDefaults.at(type).second);
  });
}

IParametricReLULayer* INetworkDefinition::addParametricReLU(ITensor& input, ITensor& slope) noexcept {
  return add<IParametricReLULayer>(*graph, LayerType::kPARAMETRIC_RELU, {&input, &slope});
}

IElementWiseLayer* INetworkDefinition::addElementWise(ITensor& a, ITensor& b, ElementWiseOperation op) noexcept {
  return add<IElementWiseLayer>(*graph, LayerType::kELEMENTWISE, {&a, &b},
                                [&](auto& layer) { layer.setOperation(op); });
}

IUnaryLayer* INetworkDefinition::addUnary(ITensor& input, UnaryOperation op) noexcept {
  return add<IUnaryLayer>(*graph, LayerType::kUNARY, {&input}, [&](auto& layer) { layer.setOperation(op); });
}

ISelectLayer* INetworkDefinition::addSelect(ITensor& condition, ITensor& ifTrue, ITensor& ifFalse) noexcept {
  return add<ISelectLayer>(*graph, LayerType::kSELECT, {&condition, &ifTrue, &ifFalse});
}

IScaleLayer* INetworkDefinition::addScale(ITensor& input, ScaleMode mode, Weights shift, Weights scale,
                                          Weights power) noexcept {
  IScaleLayer* const layer = addScaleNd(input, mode, shift, scale, power, 0);
  return layer != nullptr && layer->setChannelAxis(channel_axis(*layer)) ? layer : nullptr;
}

IScaleLayer* INetworkDefinition::addScaleNd(ITensor& input, ScaleMode mode, Weights shift, Weights scale, Weights power,
                                            int32_t axis) noexcept {
  return add<IScaleLayer>(*graph, LayerType::kSCALE, {&input}, [&](auto& layer) {
    layer.setMode(mode);
    layer.setShift(shift);
    layer.setScale(scale);
    layer.setPower(power);
    layer.setChannelAxis(axis);
  });
}

IIdentityLayer* INetworkDefinition::addIdentity(ITensor& input) noexcept {
  return add<IIdentityLayer>(*graph, LayerType::kIDENTITY, {&input});
}

ICastLayer* INetworkDefinition::addCast(ITensor& input, DataType type) noexcept {
  return add<ICastLayer>(*graph, LayerType::kCAST, {&input}, [&](auto& layer) { layer.setToType(type); });
}

IQuantizeLayer* INetworkDefinition::addQuantize(ITensor& input, ITensor& scale, DataType type) noexcept {
  return add<IQuantizeLayer>(*graph, LayerType::kQUANTIZE, {&input, &scale},
                             [&](auto& layer) { layer.setToType(type); });
}

IDequantizeLayer* INetworkDefinition::addDequantize(ITensor& input, ITensor& scale, DataType type) noexcept {
  return add<IDequantizeLayer>(*graph, LayerType::kDEQUANTIZE, {&input, &scale},
                               [&](auto& layer) { layer.setToType(type); });
}

IDynamicQuantizeLayer* INetworkDefinition::addDynamicQuantize(ITensor& input, int32_t axis, int32_t blockSize,
                                                              DataType type, DataType scaleType) noexcept {
  const auto set_up = [&](auto& layer) {
    layer.setAxis(axis);
    layer.setBlockSize(blockSize);
    layer.setToType(type);
    layer.setScaleType(scaleType);
  };
  return add<IDynamicQuantizeLayer>(*graph, LayerType::kDYNAMIC_QUANTIZE, {&input}, set_up, 2);
}

// ---- Along axes

IReduceLayer* INetworkDefinition::addReduce(ITensor& input, ReduceOperation op, uint32_t axes, bool keep) noexcept {
  return add<IReduceLayer>(*graph, LayerType::kREDUCE, {&input}, [&](auto& layer) {
    layer.setOperation(op);
    layer.setReduceAxes(axes);
    layer.setKeepDimensions(keep);
  });
}

ICumulativeLayer* INetworkDefinition::addCumulative(ITensor& input, ITensor& axis, CumulativeOperation, bool exclusive,
                                                    bool reverse) noexcept {
  return add<ICumulativeLayer>(*graph, LayerType::kCUMULATIVE, {&input, &axis}, [&](auto& layer) {
    layer.setExclusive(exclusive);
    layer.setReverse(reverse);
  });
}

ISoftMaxLayer* INetworkDefinition::addSoftMax(ITensor& input) noexcept {
  return add<ISoftMaxLayer>(*graph, LayerType::kSOFTMAX, {&input},
                            [&](auto& layer) { layer.setAxes(1U << channel_axis(layer)); });
}

IRaggedSoftMaxLayer* INetworkDefinition::addRaggedSoftMax(ITensor& input, ITensor& bounds) noexcept {
  return add<IRaggedSoftMaxLayer>(*graph, LayerType::kRAGGED_SOFTMAX, {&input, &bounds});
}

ILRNLayer* INetworkDefinition::addLRN(ITensor& input, int64_t window, float alpha, float beta, float k) noexcept {
  return add<ILRNLayer>(*graph, LayerType::kLRN, {&input}, [&](auto& layer) {
    layer.setWindowSize(window);
    layer.setAlpha(alpha);
    layer.setBeta(beta);
    layer.setK(k);
  });
}

INormalizationLayer* INetworkDefinition::addNormalization(ITensor& input, ITensor& scale, ITensor& bias,
                                                          uint32_t axes) noexcept {
  return add<INormalizationLayer>(*graph, LayerType::kNORMALIZATION, {&input, &scale, &bias},
                                  [&](auto& layer) { layer.setAxes(axes); });
}

ITopKLayer* INetworkDefinition::addTopK(ITensor& input, TopKOperation op, int32_t k, uint32_t axes,
                                        DataType indicesType) noexcept {
  const auto set_up = [&](auto& layer) {
    layer.setOperation(op);
    layer.setK(k);
    layer.setReduceAxes(axes);
    layer.setIndicesType(indicesType);
  };
  return add<ITopKLayer>(*graph, LayerType::kTOPK, {&input}, set_up, 2);
}

INonZeroLayer* INetworkDefinition::addNonZero(ITensor& input, DataType indicesType) noexcept {
  return add<INonZeroLayer>(*graph, LayerType::kNON_ZERO, {&input},
                            [&](auto& layer) { layer.setIndicesType(indicesType); });
}

INMSLayer* INetworkDefinition::addNMS(ITensor& boxes, ITensor& scores, ITensor& most, DataType indicesType) noexcept {
  const auto set_up = [&](auto& layer) { layer.setIndicesType(indicesType); };
  return add<INMSLayer>(*graph, LayerType::kNMS, {&boxes, &scores, &most}, set_up, 2);
}

// ---- Making and moving elements

IConstantLayer* INetworkDefinition::addConstant(const Dims& dims, Weights weights) noexcept {
  if (!attempt(this, [&] { tensor_of(weights, sizes_of(dims), "the constant"); })) return nullptr;
  return add<IConstantLayer>(*graph, LayerType::kCONSTANT, {}, [&](auto& layer) {
    layer.setDimensions(dims);
    layer.setWeights(weights);
  });
}

IFillLayer* INetworkDefinition::addFill(const Dims& dims, FillOperation op, DataType type) noexcept {
  return add<IFillLayer>(*graph, LayerType::kFILL, {}, [&](auto& layer) {
    layer.setDimensions(dims);
    layer.setOperation(op);
    layer.setToType(type);
  });
}

IShapeLayer* INetworkDefinition::addShape(ITensor& input) noexcept {
  return add<IShapeLayer>(*graph, LayerType::kSHAPE, {&input});
}

IShuffleLayer* INetworkDefinition::addShuffle(ITensor& input) noexcept {
  return add<IShuffleLayer>(*graph, LayerType::kSHUFFLE, {&input});
}

ISqueezeLayer* INetworkDefinition::addSqueeze(ITensor& input, ITensor& axes) noexcept {
  return add<ISqueezeLayer>(*graph, LayerType::kSQUEEZE, {&input, &axes});
}

IUnsqueezeLayer* INetworkDefinition::addUnsqueeze(ITensor& input, ITensor& axes) noexcept {
  return add<IUnsqueezeLayer>(*graph, LayerType::kUNSQUEEZE, {&input, &axes});
}

IConcatenationLayer* INetworkDefinition::addConcatenation(ITensor* const* inputs, int32_t count) noexcept {
  return add<IConcatenationLayer>(*graph, LayerType::kCONCATENATION, list_of(inputs, count),
                                  [&](auto& layer) { layer.setAxis(channel_axis(layer)); });
}

ISliceLayer* INetworkDefinition::addSlice(ITensor& input, const Dims& start, const Dims& size,
                                          const Dims& stride) noexcept {
  return add<ISliceLayer>(*graph, LayerType::kSLICE, {&input}, [&](auto& layer) {
    layer.setStart(start);
    layer.setSize(size);
    layer.setStride(stride);
  });
}

IPaddingLayer* INetworkDefinition::addPaddingNd(ITensor& input, const Dims& before, const Dims& after) noexcept {
  return add<IPaddingLayer>(*graph, LayerType::kPADDING, {&input}, [&](auto& layer) {
    layer.setPrePaddingNd(before);
    layer.setPostPaddingNd(after);
  });
}

IGatherLayer* INetworkDefinition::addGather(ITensor& data, ITensor& indices, int32_t axis) noexcept {
  return add<IGatherLayer>(*graph, LayerType::kGATHER, {&data, &indices},
                           [&](auto& layer) { layer.setGatherAxis(axis); });
}

IGatherLayer* INetworkDefinition::addGatherV2(ITensor& data, ITensor& indices, GatherMode mode) noexcept {
  return add<IGatherLayer>(*graph, LayerType::kGATHER, {&data, &indices}, [&](auto& layer) { layer.setMode(mode); });
}

IScatterLayer* INetworkDefinition::addScatter(ITensor& data, ITensor& indices, ITensor& updates,
                                              ScatterMode mode) noexcept {
  return add<IScatterLayer>(*graph, LayerType::kSCATTER, {&data, &indices, &updates},
                            [&](auto& layer) { layer.setMode(mode); });
}

IOneHotLayer* INetworkDefinition::addOneHot(ITensor& indices, ITensor& values, ITensor& depth, int32_t axis) noexcept {
  return add<IOneHotLayer>(*graph, LayerType::kONE_HOT, {&indices, &values, &depth},
                           [&](auto& layer) { layer.setAxis(axis); });
}

IReverseSequenceLayer* INetworkDefinition::addReverseSequence(ITensor& input, ITensor& lengths) noexcept {
  return add<IReverseSequenceLayer>(*graph, LayerType::kREVERSE_SEQUENCE, {&input, &lengths});
}

IResizeLayer* INetworkDefinition::addResize(ITensor& input) noexcept {
  return add<IResizeLayer>(*graph, LayerType::kRESIZE, {&input});
}

IGridSampleLayer* INetworkDefinition::addGridSample(ITensor& input, ITensor& grid) noexcept {
  return add<IGridSampleLayer>(*graph, LayerType::kGRID_SAMPLE, {&input, &grid});
}

// ---- Control flow and plugins

ILoop* INetworkDefinition::addLoop() noexcept {
  return attempt<ILoop*>(this, nullptr,
                         [&] { return static_cast<ILoop*>(graph->add_region(std::make_unique<ILoop>()).api.get()); });
}

IIfConditional* INetworkDefinition::addIfConditional() noexcept {
  return attempt<IIfConditional*>(this, nullptr, [&] {
    return static_cast<IIfConditional*>(graph->add_region(std::make_unique<IIfConditional>()).api.get());
  });
}

IAssertionLayer* INetworkDefinition::addAssertion(ITensor& condition, const char* message) noexcept {
  const auto set_up = [&](auto& layer) { layer.setMessage(message); };
  return add<IAssertionLayer>(*graph, LayerType::kASSERTION, {&condition}, set_up, 0);
}

IPluginLayer* INetworkDefinition::addPlugin(ITensor* const* inputs, int32_t count, IPlugin& plugin) noexcept {
  return static_cast<IPluginLayer*>(attempt<ILayer*>(this, nullptr, [&] {
    return add_plugin_layer(*graph, own_all(*graph, list_of(inputs, count)), plugin).api.get();
  }));
}

IPluginV2Layer* INetworkDefinition::addPluginV2(ITensor* const* inputs, int32_t count, IPluginV2& plugin) noexcept {
  return static_cast<IPluginV2Layer*>(attempt<ILayer*>(this, nullptr, [&] {
    return add_plugin_layer(*graph, own_all(*graph, list_of(inputs, count)), plugin).api.get();
  }));
}

IPluginV3Layer* INetworkDefinition::addPluginV3(ITensor* const* inputs, int32_t count, ITensor* const* shapeInputs,
                                                int32_t shapeCount, IPluginV3& plugin) noexcept {
  return static_cast<IPluginV3Layer*>(attempt<ILayer*>(this, nullptr, [&] {
    return add_plugin_layer(*graph, own_all(*graph, list_of(inputs, count)),
                            own_all(*graph, list_of(shapeInputs, shapeCount)), plugin)
        .api.get();
  }));
}

}  // namespace nvinfer1

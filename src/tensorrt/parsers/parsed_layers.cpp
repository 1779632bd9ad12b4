#include "tensorrt/parsers/parsed_layers.h"

#include <algorithm>

namespace temper::tensorrt {
namespace {

struct Likeness {
  LayerType type;
  ILayer* (*make)();
  /// Separated by spaces. Where the layer has an operation, they are in the order of its enumerators.
  std::string_view operators;
};

template <class Layer>
ILayer* make_layer() {
  return new Layer;
}

constexpr Likeness kLikenesses[] = {
    {LayerType::kCONVOLUTION, make_layer<IConvolutionLayer>, "Conv"},
    {LayerType::kDECONVOLUTION, make_layer<IDeconvolutionLayer>, "ConvTranspose"},
    {LayerType::kPOOLING, make_layer<IPoolingLayer>, "MaxPool AveragePool"},
    {LayerType::kMATRIX_MULTIPLY, make_layer<IMatrixMultiplyLayer>, "MatMul Gemm"},
    {LayerType::kACTIVATION, make_layer<IActivationLayer>,
     "Relu Sigmoid Tanh LeakyRelu Elu Selu Softsign Softplus Clip HardSigmoid ScaledTanh ThresholdedRelu Gelu"},
    {LayerType::kELEMENTWISE, make_layer<IElementWiseLayer>,
     "Add Mul Max Min Sub Div Pow - And Or Xor Equal Greater Less"},
    {LayerType::kUNARY, make_layer<IUnaryLayer>,
     "Exp Log Sqrt Reciprocal Abs Neg Sin Cos Tan Sinh Cosh Asin Acos Atan Asinh Acosh Atanh Ceil Floor Erf Not Sign "
     "Round IsInf IsNaN"},
    {LayerType::kREDUCE, make_layer<IReduceLayer>, "ReduceSum ReduceProd ReduceMax ReduceMin ReduceMean"},
    {LayerType::kREDUCE, make_layer<IReduceLayer>, "- - GlobalMaxPool - GlobalAveragePool"},
    {LayerType::kSCALE, make_layer<IScaleLayer>, "BatchNormalization"},
    {LayerType::kNORMALIZATION, make_layer<INormalizationLayer>,
     "LayerNormalization InstanceNormalization GroupNormalization"},
    {LayerType::kLRN, make_layer<ILRNLayer>, "LRN"},
    {LayerType::kSOFTMAX, make_layer<ISoftMaxLayer>, "Softmax"},
    {LayerType::kPARAMETRIC_RELU, make_layer<IParametricReLULayer>, "PRelu"},
    {LayerType::kSELECT, make_layer<ISelectLayer>, "Where"},
    {LayerType::kIDENTITY, make_layer<IIdentityLayer>, "Identity Dropout"},
    {LayerType::kCAST, make_layer<ICastLayer>, "Cast CastLike"},
    {LayerType::kCONSTANT, make_layer<IConstantLayer>, "Constant"},
    {LayerType::kFILL, make_layer<IFillLayer>, "Range RandomUniform RandomNormal"},
    {LayerType::kSHAPE, make_layer<IShapeLayer>, "Shape"},
    {LayerType::kSHUFFLE, make_layer<IShuffleLayer>, "Reshape Transpose Flatten DepthToSpace SpaceToDepth"},
    {LayerType::kSQUEEZE, make_layer<ISqueezeLayer>, "Squeeze"},
    {LayerType::kUNSQUEEZE, make_layer<IUnsqueezeLayer>, "Unsqueeze"},
    {LayerType::kCONCATENATION, make_layer<IConcatenationLayer>, "Concat"},
    {LayerType::kSLICE, make_layer<ISliceLayer>, "Slice Split Pad Expand Tile ConstantOfShape"},
    {LayerType::kGATHER, make_layer<IGatherLayer>, "Gather GatherElements GatherND"},
    {LayerType::kSCATTER, make_layer<IScatterLayer>, "ScatterElements ScatterND"},
    {LayerType::kRESIZE, make_layer<IResizeLayer>, "Resize Upsample"},
    {LayerType::kGRID_SAMPLE, make_layer<IGridSampleLayer>, "GridSample"},
    {LayerType::kTOPK, make_layer<ITopKLayer>, "TopK ArgMax ArgMin"},
    {LayerType::kNON_ZERO, make_layer<INonZeroLayer>, "NonZero"},
    {LayerType::kNMS, make_layer<INMSLayer>, "NonMaxSuppression"},
    {LayerType::kONE_HOT, make_layer<IOneHotLayer>, "OneHot"},
    {LayerType::kEINSUM, make_layer<IEinsumLayer>, "Einsum"},
    {LayerType::kCUMULATIVE, make_layer<ICumulativeLayer>, "CumSum"},
    {LayerType::kREVERSE_SEQUENCE, make_layer<IReverseSequenceLayer>, "ReverseSequence"},
    {LayerType::kQUANTIZE, make_layer<IQuantizeLayer>, "QuantizeLinear"},
    {LayerType::kDEQUANTIZE, make_layer<IDequantizeLayer>, "DequantizeLinear"},
};

/// -1 if it is not among them.
int position_among(std::string_view words, const std::string& op) {
  const std::string padded = text(" {} ", words);
  const size_t at = padded.find(text(" {} ", op));
  return at == std::string::npos ? -1 : static_cast<int>(std::count(padded.begin(), padded.begin() + at, ' '));
}

template <class T>
T attribute_or(const ParsedModel::Layer& node, const std::string& name, T fallback) {
  const auto found = node.attributes.find(name);
  const T* const value = found != node.attributes.end() ? std::get_if<T>(&found->second) : nullptr;
  return value != nullptr ? *value : fallback;
}

Weights weights_at(const LayerState& layer, size_t input) {
  if (!layer.has_input(input) || !layer.inputs[input]->weight) return {};
  const Tensor& values = *layer.inputs[input]->weight;
  return {data_type_of(values.dtype()), values.data(), values.element_count()};
}

void show_window(LayerState& layer, const ParsedModel::Layer& node) {
  const Sizes kernel = weights_at(layer, 1).count > 0 ? layer.inputs[1]->weight->shape() : Sizes();
  const Sizes size = attribute_or(node, "kernel_shape", without_batch(without_batch(kernel)));
  const Sizes pads = attribute_or(node, "pads", Sizes(2 * size.size()));
  auto& window = static_cast<IWindowLayer&>(*layer.api);
  window.setStrideNd(dims_of(attribute_or(node, "strides", Sizes(size.size(), 1))));
  window.setPrePadding(dims_of({pads.begin(), pads.begin() + std::ssize(pads) / 2}));
  window.setPostPadding(dims_of({pads.begin() + std::ssize(pads) / 2, pads.end()}));
  if (attribute_or<int64_t>(node, "ceil_mode", 0) != 0) window.setPaddingMode(PaddingMode::kEXPLICIT_ROUND_UP);
  if (const int same = position_among("SAME_UPPER SAME_LOWER", attribute_or<std::string>(node, "auto_pad", ""));
      same >= 0)
    window.setPaddingMode(same == 0 ? PaddingMode::kSAME_UPPER : PaddingMode::kSAME_LOWER);
  if (layer.type == LayerType::kPOOLING) {
    static_cast<IPoolingLayer&>(window).setWindowSizeNd(dims_of(size));
    return;
  }
  auto& convolution = static_cast<IKernelLayer&>(window);
  const auto groups = attribute_or<int64_t>(node, "group", 1);
  convolution.setKernelSizeNd(dims_of(size));
  convolution.setDilationNd(dims_of(attribute_or(node, "dilations", Sizes(size.size(), 1))));
  convolution.setNbGroups(groups);
  convolution.setKernelWeights(weights_at(layer, 1));
  convolution.setBiasWeights(weights_at(layer, 2));
  if (kernel.size() > 1)
    convolution.setNbOutputMaps(layer.type == LayerType::kCONVOLUTION ? kernel[0] : volume({kernel[1], groups}));
}

void show_settings(LayerState& layer, const ParsedModel::Layer& node, int operation) {
  ILayer& api = *layer.api;
  switch (layer.type) {
    case LayerType::kPOOLING:
      static_cast<IPoolingLayer&>(api).setPoolingType(static_cast<PoolingType>(operation));
      [[fallthrough]];
    case LayerType::kCONVOLUTION:
    case LayerType::kDECONVOLUTION:
      show_window(layer, node);
      break;
    case LayerType::kACTIVATION:
      static_cast<IActivationLayer&>(api).setActivationType(static_cast<ActivationType>(operation));
      static_cast<IActivationLayer&>(api).setAlpha(static_cast<float>(attribute_or(node, "alpha", 0.0)));
      static_cast<IActivationLayer&>(api).setBeta(static_cast<float>(attribute_or(node, "beta", 0.0)));
      break;
    case LayerType::kELEMENTWISE:
      static_cast<IElementWiseLayer&>(api).setOperation(static_cast<ElementWiseOperation>(operation));
      break;
    case LayerType::kUNARY:
      static_cast<IUnaryLayer&>(api).setOperation(static_cast<UnaryOperation>(operation));
      break;
    case LayerType::kREDUCE:
      static_cast<IReduceLayer&>(api).setOperation(static_cast<ReduceOperation>(operation));
      break;
    case LayerType::kCONCATENATION:
      static_cast<IConcatenationLayer&>(api).setAxis(static_cast<int32_t>(attribute_or<int64_t>(node, "axis", 0)));
      break;
    default:
      layer.text = attribute_or<std::string>(node, "equation", "");
  }
}

}  // namespace

LayerState& add_layer_like(Graph& graph, const ParsedModel::Layer& node, std::vector<TensorState*> inputs) {
  for (const Likeness& likeness : kLikenesses) {
    const int operation = position_among(likeness.operators, node.op);
    if (operation < 0) continue;
    LayerState& layer = graph.add_layer(std::unique_ptr<ILayer>(likeness.make()), likeness.type, std::move(inputs), 0);
    show_settings(layer, node, operation);
    return layer;
  }
  return graph.add_layer(std::make_unique<IPluginLayer>(), LayerType::kPLUGIN, std::move(inputs), 0);
}

}  // namespace temper::tensorrt

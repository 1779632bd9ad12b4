// Tensors, layers, loops and conditionals.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>

#include "values.h"

#define TEMPER_WEIGHTS(name, Name)                                          \
  def_prop_rw(                                                              \
      name, [](Bound& layer) { return weights_object(layer.get##Name()); }, \
      [](Bound& layer, const HeldWeights& held) {                           \
        layer.set##Name(held.weights);                                      \
        held.give_to(&layer);                                               \
      },                                                                    \
      nb::for_setter(nb::arg().none()))

// NOLINTBEGIN(bugprone-unused-raii): making an `nb::class_` is what binds the class.
namespace temper::python {
namespace {

using DynamicRange = std::optional<std::pair<float, float>>;

void bind_rnn(nb::module_& m) {
  using Bound = IRNNv2Layer;
  nb::class_<Bound, ILayer> layer(m, "IRNNv2Layer");
  layer.def_prop_ro("num_layers", &Bound::getLayerCount)
      .def_prop_ro("hidden_size", &Bound::getHiddenSize)
      .def_prop_ro("max_seq_length", &Bound::getMaxSeqLength)
      .def_prop_ro("data_length", &Bound::getDataLength)
      .TEMPER_PROPERTY("op", Operation)
      .TEMPER_PROPERTY("input_mode", InputMode)
      .TEMPER_PROPERTY("direction", Direction)
      .TEMPER_PROPERTY("seq_lengths", SequenceLengths)
      .TEMPER_PROPERTY("hidden_state", HiddenState)
      .TEMPER_PROPERTY("cell_state", CellState);
  const auto bind_for_gates = [&](const std::string& name, decltype(&Bound::getBiasForGate) get,
                                  decltype(&Bound::setBiasForGate) set) {
    layer.def(("get_" + name + "_for_gate").c_str(),
              [get](Bound& self, int index, RNNGateType gate, bool is_w) {
                return weights_object((self.*get)(index, gate, is_w));
              },
              "layer_index"_a, "gate"_a, "is_w"_a);
    layer.def(("set_" + name + "_for_gate").c_str(),
              [set](Bound& self, int index, RNNGateType gate, bool is_w, const HeldWeights& held) {
                (self.*set)(index, gate, is_w, held.weights);
                held.give_to(&self);
              },
              "layer_index"_a, "gate"_a, "is_w"_a, nb::arg(name.c_str()));
  };
  bind_for_gates("weights", &Bound::getWeightsForGate, &Bound::setWeightsForGate);
  bind_for_gates("bias", &Bound::getBiasForGate, &Bound::setBiasForGate);
}

void bind_tensor(nb::module_& m) {
  using Bound = ITensor;
  nb::class_<Bound, INoCopy>(m, "ITensor")
      .TEMPER_PROPERTY("name", Name)
      .TEMPER_PROPERTY("shape", Dimensions)
      .TEMPER_PROPERTY("dtype", Type)
      .TEMPER_PROPERTY("location", Location)
      .TEMPER_PROPERTY("allowed_formats", AllowedFormats)
      .TEMPER_PROPERTY("broadcast_across_batch", BroadcastAcrossBatch)
      .def_prop_ro("is_network_input", &Bound::isNetworkInput)
      .def_prop_ro("is_network_output", &Bound::isNetworkOutput)
      .def_prop_ro("is_shape_tensor", &Bound::isShapeTensor)
      .def_prop_ro("is_execution_tensor", &Bound::isExecutionTensor)
      .def_prop_rw(
          "dynamic_range",
          [](Bound& x) {
            return x.dynamicRangeIsSet() ? DynamicRange({x.getDynamicRangeMin(), x.getDynamicRangeMax()})
                                         : std::nullopt;
          },
          [](Bound& x, std::pair<float, float> range) { x.setDynamicRange(range.first, range.second); })
      .def("set_dynamic_range", &Bound::setDynamicRange, "min"_a, "max"_a)
      .def("reset_dynamic_range", &Bound::resetDynamicRange)
      .def("set_dimension_name", &Bound::setDimensionName, "index"_a, "name"_a.none())
      .def("get_dimension_name", &Bound::getDimensionName, "index"_a);
}

void bind_layer(nb::module_& m) {
  using Bound = ILayer;
  nb::class_<Bound, INoCopy>(m, "ILayer")
      .TEMPER_PROPERTY("name", Name)
      .TEMPER_PROPERTY("metadata", Metadata)
      .TEMPER_PROPERTY("precision", Precision)
      .def_prop_ro("type", &Bound::getType)
      .def_prop_ro("num_inputs", &Bound::getNbInputs)
      .def_prop_ro("num_outputs", &Bound::getNbOutputs)
      .def_prop_ro("precision_is_set", &Bound::precisionIsSet)
      .def("reset_precision", &Bound::resetPrecision)
      .def("get_input", &Bound::getInput, "index"_a, kInside)
      .def("set_input", &Bound::setInput, "index"_a, "tensor"_a)
      .def("get_output", &Bound::getOutput, "index"_a, kInside)
      .def("set_output_type", &Bound::setOutputType, "index"_a, "dtype"_a)
      .def("get_output_type", &Bound::getOutputType, "index"_a)
      .def("output_type_is_set", &Bound::outputTypeIsSet, "index"_a)
      .def("reset_output_type", &Bound::resetOutputType, "index"_a);
}

void bind_regions(nb::module_& m) {
  TEMPER_CLASS(IRegion, INoCopy, TEMPER_PROPERTY("name", Name));
  nb::class_<ILoop, IRegion>(m, "ILoop")
      .def("add_recurrence", &ILoop::addRecurrence, "initial_value"_a, kInside)
      .def("add_trip_limit", &ILoop::addTripLimit, "tensor"_a, "kind"_a, kInside)
      .def("add_iterator", &ILoop::addIterator, "tensor"_a, "axis"_a = 0, "reverse"_a = false, kInside)
      .def("add_loop_output", &ILoop::addLoopOutput, "tensor"_a, "kind"_a, "axis"_a = 0, kInside);
  nb::class_<IIfConditional, IRegion>(m, "IIfConditional")
      .def("set_condition", &IIfConditional::setCondition, "condition"_a, kInside)
      .def("add_input", &IIfConditional::addInput, "input"_a, kInside)
      .def("add_output", &IIfConditional::addOutput, "true_subgraph_output"_a, "false_subgraph_output"_a, kInside);
  TEMPER_CLASS(ILoopBoundaryLayer, ILayer, def_prop_ro("loop", &Bound::getLoop));
  TEMPER_CLASS(IIfConditionalBoundaryLayer, ILayer, def_prop_ro("conditional", &Bound::getConditional));
}

void bind_irregular_layers(nb::module_& m) {
  nb::class_<IMatrixMultiplyLayer, ILayer> product(m, "IMatrixMultiplyLayer");
  for (const int side : {0, 1}) {
    product.def_prop_rw(
        side == 0 ? "op0" : "op1", [side](IMatrixMultiplyLayer& layer) { return layer.getOperation(side); },
        [side](IMatrixMultiplyLayer& layer, MatrixOperation op) { layer.setOperation(side, op); });
  }
  TEMPER_CLASS(IAttention, ILayer,
               TEMPER_PROPERTY("norm_op", NormalizationOperation)
                   .TEMPER_PROPERTY("causal", Causal)
                   .TEMPER_PROPERTY("decomposable", Decomposable)
                   .TEMPER_PROPERTY("mask", Mask));
  using Bound = IResizeLayer;
  nb::class_<Bound, ILayer>(m, "IResizeLayer")
      .TEMPER_PROPERTY("shape", OutputDimensions)
      .TEMPER_PROPERTY("resize_mode", ResizeMode)
      .TEMPER_PROPERTY("coordinate_transformation", CoordinateTransformation)
      .TEMPER_PROPERTY("selector_for_single_pixel", SelectorForSinglePixel)
      .TEMPER_PROPERTY("nearest_rounding", NearestRounding)
      .TEMPER_PROPERTY("cubic_coeff", CubicCoeff)
      .TEMPER_PROPERTY("align_corners", AlignCorners)
      .def_prop_rw("exclude_outside", &Bound::getExcludeOutside,
                   [](Bound& layer, int value) { layer.setExcludeOutside(value != 0); })
      .def_prop_rw(
          "scales",
          [](Bound& layer) {
            std::vector<float> scales(Dims::MAX_DIMS);
            scales.resize(std::max(layer.getScales(Dims::MAX_DIMS, scales.data()), 0));
            return scales;
          },
          [](Bound& layer, const std::vector<float>& scales) {
            layer.setScales(scales.data(), static_cast<int>(scales.size()));
          });
}

}  // namespace

void bind_layers(nb::module_& m) {
  bind_tensor(m);
  bind_layer(m);
  bind_regions(m);
  bind_irregular_layers(m);
  TEMPER_CLASS(IWindowLayer, ILayer,
               TEMPER_PROPERTY("stride_nd", StrideNd)
                   .TEMPER_PROPERTY("stride", StrideNd)
                   .TEMPER_PROPERTY("padding_nd", PaddingNd)
                   .TEMPER_PROPERTY("padding", PaddingNd)
                   .TEMPER_PROPERTY("pre_padding", PrePadding)
                   .TEMPER_PROPERTY("post_padding", PostPadding)
                   .TEMPER_PROPERTY("padding_mode", PaddingMode));
  TEMPER_CLASS(IKernelLayer, IWindowLayer,
               TEMPER_PROPERTY("num_output_maps", NbOutputMaps)
                   .TEMPER_PROPERTY("num_groups", NbGroups)
                   .TEMPER_PROPERTY("kernel_size_nd", KernelSizeNd)
                   .TEMPER_PROPERTY("kernel_size", KernelSizeNd)
                   .TEMPER_PROPERTY("dilation_nd", DilationNd)
                   .TEMPER_PROPERTY("dilation", DilationNd)
                   .TEMPER_WEIGHTS("kernel", KernelWeights)
                   .TEMPER_WEIGHTS("bias", BiasWeights));
  nb::class_<IConvolutionLayer, IKernelLayer>(m, "IConvolutionLayer");
  nb::class_<IDeconvolutionLayer, IKernelLayer>(m, "IDeconvolutionLayer");
  TEMPER_CLASS(IPoolingLayer, IWindowLayer,
               TEMPER_PROPERTY("type", PoolingType)
                   .TEMPER_PROPERTY("window_size_nd", WindowSizeNd)
                   .TEMPER_PROPERTY("window_size", WindowSizeNd)
                   .TEMPER_PROPERTY("blend_factor", BlendFactor)
                   .TEMPER_PROPERTY("average_count_excludes_padding", AverageCountExcludesPadding));
  TEMPER_CLASS(IFullyConnectedLayer, ILayer,
               TEMPER_PROPERTY("num_output_channels", NbOutputChannels)
                   .TEMPER_WEIGHTS("kernel", KernelWeights)
                   .TEMPER_WEIGHTS("bias", BiasWeights));
  bind_rnn(m);
  TEMPER_CLASS(IActivationLayer, ILayer,
               TEMPER_PROPERTY("type", ActivationType).TEMPER_PROPERTY("alpha", Alpha).TEMPER_PROPERTY("beta", Beta));
  TEMPER_CLASS(ILRNLayer, ILayer,
               TEMPER_PROPERTY("window_size", WindowSize)
                   .TEMPER_PROPERTY("alpha", Alpha)
                   .TEMPER_PROPERTY("beta", Beta)
                   .TEMPER_PROPERTY("k", K));
  TEMPER_CLASS(IScaleLayer, ILayer,
               TEMPER_PROPERTY("mode", Mode)
                   .TEMPER_PROPERTY("channel_axis", ChannelAxis)
                   .TEMPER_WEIGHTS("shift", Shift)
                   .TEMPER_WEIGHTS("scale", Scale)
                   .TEMPER_WEIGHTS("power", Power));
  TEMPER_CLASS(ISoftMaxLayer, ILayer, TEMPER_PROPERTY("axes", Axes));
  TEMPER_CLASS(IReduceLayer, ILayer,
               TEMPER_PROPERTY("op", Operation)
                   .TEMPER_PROPERTY("axes", ReduceAxes)
                   .TEMPER_PROPERTY("keep_dims", KeepDimensions));
  TEMPER_CLASS(ITopKLayer, ILayer,
               TEMPER_PROPERTY("op", Operation)
                   .TEMPER_PROPERTY("k", K)
                   .TEMPER_PROPERTY("axes", ReduceAxes)
                   .TEMPER_PROPERTY("indices_type", IndicesType));
  TEMPER_CLASS(INormalizationLayer, ILayer,
               TEMPER_PROPERTY("epsilon", Epsilon)
                   .TEMPER_PROPERTY("axes", Axes)
                   .TEMPER_PROPERTY("num_groups", NbGroups)
                   .TEMPER_PROPERTY("compute_precision", ComputePrecision));
  TEMPER_CLASS(IConcatenationLayer, ILayer, TEMPER_PROPERTY("axis", Axis));
  TEMPER_CLASS(IElementWiseLayer, ILayer, TEMPER_PROPERTY("op", Operation));
  TEMPER_CLASS(IUnaryLayer, ILayer, TEMPER_PROPERTY("op", Operation));
  TEMPER_CLASS(ICastLayer, ILayer, TEMPER_PROPERTY("to_type", ToType));
  TEMPER_CLASS(IConstantLayer, ILayer, TEMPER_PROPERTY("shape", Dimensions).TEMPER_WEIGHTS("weights", Weights));
  TEMPER_CLASS(IEinsumLayer, ILayer, TEMPER_PROPERTY("equation", Equation));
  TEMPER_CLASS(IPaddingLayer, ILayer,
               TEMPER_PROPERTY("pre_padding_nd", PrePaddingNd)
                   .TEMPER_PROPERTY("post_padding_nd", PostPaddingNd)
                   .TEMPER_PROPERTY("pre_padding", PrePaddingNd)
                   .TEMPER_PROPERTY("post_padding", PostPaddingNd));
  TEMPER_CLASS(IShuffleLayer, ILayer,
               TEMPER_PROPERTY("first_transpose", FirstTranspose)
                   .TEMPER_PROPERTY("reshape_dims", ReshapeDimensions)
                   .TEMPER_PROPERTY("second_transpose", SecondTranspose)
                   .TEMPER_PROPERTY("zero_is_placeholder", ZeroIsPlaceholder));
  TEMPER_CLASS(ISliceLayer, ILayer,
               TEMPER_PROPERTY("start", Start)
                   .TEMPER_PROPERTY("shape", Size)
                   .TEMPER_PROPERTY("stride", Stride)
                   .TEMPER_PROPERTY("axes", Axes)
                   .TEMPER_PROPERTY("mode", Mode));
  TEMPER_CLASS(IGatherLayer, ILayer,
               TEMPER_PROPERTY("axis", GatherAxis)
                   .TEMPER_PROPERTY("num_elementwise_dims", NbElementWiseDims)
                   .TEMPER_PROPERTY("mode", Mode));
  TEMPER_CLASS(IScatterLayer, ILayer, TEMPER_PROPERTY("mode", Mode).TEMPER_PROPERTY("axis", Axis));
  TEMPER_CLASS(IGridSampleLayer, ILayer,
               TEMPER_PROPERTY("interpolation_mode", InterpolationMode)
                   .TEMPER_PROPERTY("align_corners", AlignCorners)
                   .TEMPER_PROPERTY("sample_mode", SampleMode));
  TEMPER_CLASS(IFillLayer, ILayer,
               TEMPER_PROPERTY("shape", Dimensions)
                   .TEMPER_PROPERTY("operation", Operation)
                   .TEMPER_PROPERTY("to_type", ToType)
                   .TEMPER_PROPERTY("alpha", Alpha)
                   .TEMPER_PROPERTY("beta", Beta));
  TEMPER_CLASS(IQuantizationLayer, ILayer, TEMPER_PROPERTY("axis", Axis).TEMPER_PROPERTY("to_type", ToType));
  nb::class_<IQuantizeLayer, IQuantizationLayer>(m, "IQuantizeLayer");
  nb::class_<IDequantizeLayer, IQuantizationLayer>(m, "IDequantizeLayer");
  TEMPER_CLASS(IDynamicQuantizeLayer, IQuantizationLayer,
               TEMPER_PROPERTY("block_size", BlockSize).TEMPER_PROPERTY("scale_type", ScaleType));
  TEMPER_CLASS(IOneHotLayer, ILayer, TEMPER_PROPERTY("axis", Axis));
  TEMPER_CLASS(INonZeroLayer, ILayer, TEMPER_PROPERTY("indices_type", IndicesType));
  TEMPER_CLASS(INMSLayer, ILayer,
               TEMPER_PROPERTY("bounding_box_format", BoundingBoxFormat)
                   .TEMPER_PROPERTY("topk_box_limit", TopKBoxLimit)
                   .TEMPER_PROPERTY("indices_type", IndicesType));
  TEMPER_CLASS(IReverseSequenceLayer, ILayer,
               TEMPER_PROPERTY("batch_axis", BatchAxis).TEMPER_PROPERTY("sequence_axis", SequenceAxis));
  TEMPER_CLASS(
      ICumulativeLayer, ILayer,
      TEMPER_PROPERTY("op", Operation).TEMPER_PROPERTY("exclusive", Exclusive).TEMPER_PROPERTY("reverse", Reverse));
  TEMPER_CLASS(IRotaryEmbeddingLayer, ILayer,
               TEMPER_PROPERTY("interleaved", Interleaved).TEMPER_PROPERTY("rotary_embedding_dim", RotaryEmbeddingDim));
  TEMPER_CLASS(IKVCacheUpdateLayer, ILayer, TEMPER_PROPERTY("cache_mode", CacheMode));
  TEMPER_CLASS(IAssertionLayer, ILayer, TEMPER_PROPERTY("message", Message));
  nb::class_<IIdentityLayer, ILayer>(m, "IIdentityLayer");
  nb::class_<IShapeLayer, ILayer>(m, "IShapeLayer");
  nb::class_<ISelectLayer, ILayer>(m, "ISelectLayer");
  nb::class_<IParametricReLULayer, ILayer>(m, "IParametricReLULayer");
  nb::class_<IRaggedSoftMaxLayer, ILayer>(m, "IRaggedSoftMaxLayer");
  nb::class_<ISqueezeLayer, ILayer>(m, "ISqueezeLayer");
  nb::class_<IUnsqueezeLayer, ILayer>(m, "IUnsqueezeLayer");
  nb::class_<IPluginLayer, ILayer>(m, "IPluginLayer");
  nb::class_<IPluginV2Layer, ILayer>(m, "IPluginV2Layer");
  nb::class_<IPluginV3Layer, ILayer>(m, "IPluginV3Layer");
  nb::class_<IRecurrenceLayer, ILoopBoundaryLayer>(m, "IRecurrenceLayer");
  TEMPER_CLASS(ITripLimitLayer, ILoopBoundaryLayer, TEMPER_PROPERTY("kind", TripLimit));
  TEMPER_CLASS(IIteratorLayer, ILoopBoundaryLayer, TEMPER_PROPERTY("axis", Axis).TEMPER_PROPERTY("reverse", Reverse));
  TEMPER_CLASS(ILoopOutputLayer, ILoopBoundaryLayer, TEMPER_PROPERTY("kind", LoopOutput).TEMPER_PROPERTY("axis", Axis));
  nb::class_<IConditionLayer, IIfConditionalBoundaryLayer>(m, "IConditionLayer");
  nb::class_<IIfConditionalInputLayer, IIfConditionalBoundaryLayer>(m, "IIfConditionalInputLayer");
  nb::class_<IIfConditionalOutputLayer, IIfConditionalBoundaryLayer>(m, "IIfConditionalOutputLayer");
}

}  // namespace temper::python
// NOLINTEND(bugprone-unused-raii)

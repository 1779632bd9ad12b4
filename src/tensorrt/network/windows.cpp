// Layers that slide a window over an image, and products.
#include <algorithm>
#include <cmath>

#include "tensorrt/network/emitter.h"

namespace temper::tensorrt {
namespace {

/// Applies `body` to `x` as [batch, channels, space...], however many batch axes it has.
Operand with_one_batch(Emitter& e, const Operand& x, int spatial_rank, const std::function<Operand(Operand)>& body) {
  const int batch_rank = x.rank() - spatial_rank - 1;
  if (batch_rank < e.batch_axes) {
    fail(Code::kInvalidArgument, "its input has {} axes, but needs the channels and {} more", x.rank() - e.batch_axes,
         spatial_rank);
  }
  if (batch_rank == 1) return body(x);
  const Operand batches = e.sizes(x, 0, batch_rank);
  const Operand y = body(e.reshape(x, e.join_lists({e.op("ReduceProd", {batches}), e.sizes(x, batch_rank, x.rank())})));
  return e.reshape(y, e.join_lists({batches, e.sizes(y, 1, y.rank())}));
}

Sizes for_window(const Dims& given, const Sizes& window, std::string_view what) {
  Sizes values = sizes_of(given);
  if (values.size() != window.size())
    fail(Code::kInvalidArgument, "its {} is {}, but its window is {}", what, shape_text(values), shape_text(window));
  return values;
}

bool rounds_up(const IWindowLayer& layer) {
  return layer.getPaddingMode() == PaddingMode::kEXPLICIT_ROUND_UP ||
         layer.getPaddingMode() == PaddingMode::kCAFFE_ROUND_UP;
}

/// With "pads", unless the mode decides those.
Attributes window_attributes(const IWindowLayer& layer, const Sizes& window) {
  Attributes attributes = {{"kernel_shape", window}, {"strides", for_window(layer.getStrideNd(), window, "stride")}};
  const PaddingMode mode = layer.getPaddingMode();
  if (mode == PaddingMode::kSAME_UPPER || mode == PaddingMode::kSAME_LOWER) {
    attributes["auto_pad"] = mode == PaddingMode::kSAME_UPPER ? "SAME_UPPER" : "SAME_LOWER";
    return attributes;
  }
  Sizes pads = for_window(layer.getPrePadding(), window, "padding");
  for (const int64_t after : for_window(layer.getPostPadding(), window, "padding")) pads.push_back(after);
  attributes["pads"] = pads;
  return attributes;
}

Operands with_weights(Emitter& e, const Operand& x, const Weights& kernel, const Sizes& kernel_shape,
                      const Weights& bias, int64_t maps) {
  Operands operands = {x, e.has(1) ? e.reshape(e.cast(e.in(1), x.dtype), e.list(kernel_shape))
                                   : e.weights(kernel, kernel_shape, WeightsRole::kKERNEL, &x)};
  if (e.has(2)) operands.push_back(e.reshape(e.cast(e.in(2), x.dtype), e.list({maps})));
  if (!e.has(2) && bias.count != 0) operands.push_back(e.weights(bias, {maps}, WeightsRole::kBIAS, &x));
  return operands;
}

Operands convolution(Emitter& e) {
  const auto& layer = e.settings<IKernelLayer>();
  const bool is_transposed = e.layer->type == LayerType::kDECONVOLUTION;
  const Sizes window = sizes_of(layer.getKernelSizeNd());
  const size_t rank = window.size();
  Attributes attributes = window_attributes(layer, window);
  attributes["dilations"] = for_window(layer.getDilationNd(), window, "dilation");
  attributes["group"] = layer.getNbGroups();
  if (attributes.contains("pads")) {
    const std::span after = std::span(std::get<Sizes>(attributes["pads"])).subspan(rank);
    Sizes extra(rank);
    for (size_t axis = 0; axis < rank; ++axis) {
      if (!is_transposed && rounds_up(layer)) after[axis] += layer.getStrideNd().d[axis] - 1;
      if (is_transposed && after[axis] < 0) extra[axis] = -std::exchange(after[axis], 0);
    }
    if (is_transposed) attributes["output_padding"] = extra;
  }
  return {with_one_batch(e, e.in(0), static_cast<int>(rank), [&](const Operand& x) {
    const int64_t maps = layer.getNbOutputMaps();
    const int64_t groups = layer.getNbGroups();
    const int64_t channels = x.shape[1];
    if (channels < 0) fail(Code::kInvalidArgument, "the number of its input's channels must be fixed");
    if (groups < 1 || channels % groups != 0 || maps % groups != 0)
      fail(Code::kInvalidArgument, "{} channels and {} maps cannot be in {} groups", channels, maps, groups);
    Sizes shape = is_transposed ? Sizes{channels, maps / groups} : Sizes{maps, channels / groups};
    shape.insert(shape.end(), window.begin(), window.end());
    return e.op(is_transposed ? "ConvTranspose" : "Conv",
                with_weights(e, x, layer.getKernelWeights(), shape, layer.getBiasWeights(), maps), attributes);
  })};
}

Operands pooling(Emitter& e) {
  const auto& layer = e.settings<IPoolingLayer>();
  const Sizes window = sizes_of(layer.getWindowSizeNd());
  Attributes attributes = window_attributes(layer, window);
  attributes["ceil_mode"] = rounds_up(layer);
  return {with_one_batch(e, e.in(0), static_cast<int>(window.size()), [&](const Operand& x) {
    if (layer.getPoolingType() == PoolingType::kMAX) return e.op("MaxPool", {x}, attributes);
    Attributes counted = attributes;
    counted["count_include_pad"] = !layer.getAverageCountExcludesPadding();
    const Operand mean = e.op("AveragePool", {x}, counted);
    if (layer.getPoolingType() == PoolingType::kAVERAGE) return mean;
    const double blend = layer.getBlendFactor();
    return e.op("Add", {e.op("Mul", {e.op("MaxPool", {x}, attributes), e.scalar(1 - blend, x.dtype)}),
                        e.op("Mul", {mean, e.scalar(blend, x.dtype)})});
  })};
}

Operands local_response_norm(Emitter& e) {
  const auto& layer = e.settings<ILRNLayer>();
  const Attributes attributes = {
      {"size", layer.getWindowSize()}, {"alpha", layer.getAlpha()}, {"beta", layer.getBeta()}, {"bias", layer.getK()}};
  return {with_one_batch(e, e.in(0), 2, [&](const Operand& x) { return e.op("LRN", {x}, attributes); })};
}

Operands fully_connected(Emitter& e) {
  const auto& layer = e.settings<IFullyConnectedLayer>();
  return {with_one_batch(e, e.in(0), 2, [&](const Operand& x) {
    const Operand rows = e.op("Flatten", {x});
    const int64_t maps = layer.getNbOutputChannels();
    const Operands operands =
        with_weights(e, rows, layer.getKernelWeights(), {maps, rows.shape[1]}, layer.getBiasWeights(), maps);
    return e.unsqueeze(e.op("Gemm", operands, {{"transB", 1}}), {2, 3});
  })};
}

Operands matrix_multiply(Emitter& e) {
  Operands operands = e.alike();
  Sizes vector_axes;
  for (const int side : {0, 1}) {
    Operand& x = operands[side];
    const MatrixOperation op = e.settings<IMatrixMultiplyLayer>().getOperation(side);
    if (x.rank() - e.batch_axes < (op == MatrixOperation::kVECTOR ? 1 : 2))
      fail(Code::kInvalidArgument, "its input {} has too few axes: {}", side, x.rank() - e.batch_axes);
    if (op == MatrixOperation::kVECTOR) x = e.unsqueeze(x, {vector_axes.emplace_back(side - 2)});
    if (op != MatrixOperation::kTRANSPOSE) continue;
    Sizes order = in_order(x.rank());
    std::swap(order[x.rank() - 1], order[x.rank() - 2]);
    x = e.transpose(x, order);
  }
  // Weights come with batch axes of size 1. Without those, the GEMM has constant weights.
  Operand& right = operands[1];
  const auto is_one = [](int64_t size) { return size == 1; };
  if (right.rank() > 2 && right.rank() <= operands[0].rank() &&
      std::all_of(right.shape.begin(), right.shape.end() - 2, is_one))
    right = e.squeeze(right, in_order(right.rank() - 2));
  const Operand y = e.op("MatMul", operands);
  return {vector_axes.empty() ? y : e.squeeze(y, vector_axes)};
}

Operands einsum(Emitter& e) {
  e.require_explicit_batch();
  return {e.op("Einsum", e.alike(), {{"equation", e.layer->text}})};
}

Operands attention(Emitter& e) {
  const auto& layer = e.settings<IAttention>();
  Operands operands = e.alike({e.in(0), e.in(1), e.in(2)});
  if (layer.getNormalizationOperation() == AttentionNormalizationOp::kSOFTMAX) {
    if (e.has(3)) operands.push_back(e.in(3));
    return {e.op("Attention", operands, {{"scale", 1.0}, {"is_causal", layer.getCausal()}})};
  }
  if (layer.getCausal() || (e.has(3) && e.in(3).dtype == DType::kBool))
    fail(Code::kInvalidArgument, "without a softmax, scores cannot be masked out");
  Operand scores = e.op("MatMul", {operands[0], e.transpose(operands[1], {0, 1, 3, 2})});
  if (e.has(3)) scores = e.op("Add", {scores, e.in(3)});
  return {e.op("MatMul", {scores, operands[2]})};
}

Operands rotary_embedding(Emitter& e) {
  const auto& layer = e.settings<IRotaryEmbeddingLayer>();
  Operands operands = e.alike({e.in(0), e.in(1), e.in(2)});
  if (e.has(3)) operands.push_back(e.integers(3));
  return {e.op("RotaryEmbedding", operands,
               {{"interleaved", layer.getInterleaved()}, {"rotary_embedding_dim", layer.getRotaryEmbeddingDim()}})};
}

Operands kv_cache_update(Emitter& e) {
  const Operands data = e.alike({e.in(0), e.in(1)});
  return {e.op("TensorScatter", {data[0], data[1], e.integers(2)})};
}

/// The sizes, the scales, or neither. TensorRT maps coordinates by the ratio of the sizes, which only whole scales are.
Operands resize_operands(Emitter& e, const Operand& x) {
  const auto& layer = e.settings<IResizeLayer>();
  const Operand batch = e.sizes(x, 0, e.batch_axes);
  if (e.has(1)) return {x, {}, {}, e.join_lists({batch, e.integers(1)})};
  if (layer.getOutputDimensions().nbDims >= 0)
    return {x, {}, {}, e.join_lists({batch, e.list(sizes_of(layer.getOutputDimensions()))})};
  std::vector<float> scales(Dims::MAX_DIMS + 1, 1);
  if (const int count = layer.getScales(Dims::MAX_DIMS, scales.data() + e.batch_axes); count + e.batch_axes != x.rank())
    fail(Code::kInvalidArgument, "it needs output dimensions, or a scale for each of {} axes", x.rank() - e.batch_axes);
  const Operand factors = e.op("Constant", {}, {{"value", Tensor::copy_of(DType::kF32, {x.rank()}, scales.data())}});
  if (std::ranges::all_of(scales, [](float scale) { return scale == std::floor(scale); })) return {x, {}, factors};
  Operands sizes;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Operand size = e.sizes(x, axis, axis + 1);
    if (scales[axis] == 1) {
      sizes.push_back(size);
    } else {
      sizes.push_back(
          e.cast(e.op("Mul", {e.cast(size, DType::kF32), e.scalar(scales[axis], DType::kF32)}), DType::kI64));
    }
  }
  return {x, {}, {}, e.join_lists(sizes)};
}

Operands resize(Emitter& e) {
  const auto& layer = e.settings<IResizeLayer>();
  const char* const half =
      layer.getSelectorForSinglePixel() == ResizeSelector::kUPPER ? "pytorch_half_pixel" : "half_pixel";
  Attributes attributes = {{"mode", entry_for(layer.getResizeMode(), {"nearest", "linear", "cubic"})},
                           {"coordinate_transformation_mode",
                            entry_for(layer.getCoordinateTransformation(), {"align_corners", "asymmetric", half})}};
  if (layer.getResizeMode() == InterpolationMode::kNEAREST) {
    attributes["nearest_mode"] =
        entry_for(layer.getNearestRounding(), {"round_prefer_ceil", "round_prefer_floor", "floor", "ceil"});
  } else {
    attributes["exclude_outside"] = layer.getExcludeOutside();
    attributes["cubic_coeff_a"] = layer.getCubicCoeff();
  }
  return {e.op("Resize", resize_operands(e, e.in(0)), attributes)};
}

Operands grid_sample(Emitter& e) {
  const auto& layer = e.settings<IGridSampleLayer>();
  const std::string padding = entry_for(layer.getSampleMode(), {"", "", "border", "zeros", "reflection"});
  if (padding.empty()) fail(Code::kInvalidArgument, "its sample mode must be kFILL, kCLAMP or kREFLECT");
  return {e.op("GridSample", e.alike(),
               {{"mode", entry_for(layer.getInterpolationMode(), {"nearest", "linear", "cubic"})},
                {"padding_mode", padding},
                {"align_corners", layer.getAlignCorners()}})};
}

}  // namespace

LowerTable window_layers() {
  return {{LayerType::kCONVOLUTION, convolution},
          {LayerType::kDECONVOLUTION, convolution},
          {LayerType::kPOOLING, pooling},
          {LayerType::kLRN, local_response_norm},
          {LayerType::kFULLY_CONNECTED, fully_connected},
          {LayerType::kMATRIX_MULTIPLY, matrix_multiply},
          {LayerType::kEINSUM, einsum},
          {LayerType::kATTENTION_OUTPUT, attention},
          {LayerType::kROTARY_EMBEDDING, rotary_embedding},
          {LayerType::kKVCACHE_UPDATE, kv_cache_update},
          {LayerType::kRESIZE, resize},
          {LayerType::kGRID_SAMPLE, grid_sample}};
}

}  // namespace temper::tensorrt

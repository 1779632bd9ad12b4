// Plugins that read an image between its pixels.
#include "import/onnx/operators/sampling.h"

#include <algorithm>
#include <cmath>

#include "import/built_in_plugins.h"
#include "import/layers/formulas.h"
#include "import/onnx/operators/interpolation.h"

namespace temper {
namespace {

using onnx::GridRule;
using onnx::Tap;
using onnx::Taps;

Values grid_sampler(const Layer& layer) {
  const Fields& fields = layer.fields;
  const int mode = fields.choice("interpolation_mode", {"bilinear", "nearest", "bicubic"}, 0);
  const int padding = fields.choice("padding_mode", {"zeros", "border", "reflection"}, 0);
  const GridRule rule{static_cast<GridRule::Mode>(mode), static_cast<GridRule::Padding>(padding),
                      fields.flag("align_corners", false)};
  return {onnx::sample_grid(layer.b, layer.input(0), layer.input(1), rule)};
}

Ints pair_field(const Fields& fields, const std::string& name, int64_t least) {
  Ints values = fields.integers(name, {least, least});
  if (values.size() == 4 && values[0] == values[1] && values[2] == values[3]) values = {values[0], values[2]};
  if (values.size() != 2 || std::ranges::min(values) < least)
    fail(Code::kInvalidModel, "{} is {}, but must be two values of at least {}", name, bracketed(values), least);
  return values;
}

/// The inputs are the image, the offsets, a mask if it is modulated, the weights, and perhaps a bias.
Values deformable_conv_plugin(const Layer& layer, int weights_index) {
  const Fields& fields = layer.fields;
  const Ints padding = pair_field(fields, "padding", 0);
  const Shape pads(padding.begin(), padding.end());
  // MMCV and TensorRT spell the groups differently.
  return {onnx::convolve_deformably(
      layer.b, {
                   .x = layer.input(0, 4),
                   .weights = layer.input(weights_index, 4),
                   .offsets = layer.input(1, 4),
                   .bias = layer.input_count() > weights_index + 1 ? layer.input(weights_index + 1, 1) : Value(),
                   .mask = weights_index > 2 ? layer.input(2, 4) : Value(),
                   .window = {pair_field(fields, "stride", 1), pair_field(fields, "dilation", 1), pads, pads},
                   .groups = fields.count("groups", fields.count("group", 1)),
                   .offset_groups = fields.count("deform_groups", fields.count("deformable_group", 1)),
               })};
}

Values modulated_conv(const Layer& layer) { return deformable_conv_plugin(layer, 3); }

/// Deformable DETR's. The values [n, pixels, heads, depth] are the images of all levels, one after another. Samples are
/// laid out as [n, query, head, level, point, depth].
Value attend_deformably(const Layer& layer) {
  constexpr int kRank = 6;
  constexpr int kLevelAxis = 3;
  Builder& b = layer.b;
  const Value values = layer.input(0, 4);
  const Value sizes = onnx::as_i64(layer.input(1, 2));
  const Value starts = b.along_axis(onnx::as_i64(layer.input(2, 1)), kLevelAxis, kRank);
  const Value places = b.at_least_f32(layer.input(3, kRank));
  const Value shares = b.unsqueeze(b.cast(layer.input(4, kRank - 1), places.dtype()), {kRank - 1});
  b.require_equal(places.dim(0), values.dim(0), "there are places for {} images, but values for {}");
  b.require_equal(places.dim(2), values.dim(2), "there are places for {} heads, but values for {}");
  b.require_equal(places.dim(kLevelAxis), sizes.dim(0), "there are places for {} levels, but sizes for {}");

  const auto size_of = [&](int axis) {
    return b.along_axis(onnx::flatten(checked_slice(sizes, 1, axis, 1)), kLevelAxis, kRank);
  };
  const auto taps_of = [&](int axis) {
    const Value coordinate = checked_slice(places, kRank - 1, 1 - axis, 1);  // Sizes are (y, x), and places (x, y).
    Taps taps = onnx::linear_taps(b, coordinate * b.cast(size_of(axis), places.dtype()) - 0.5);
    for (Tap& tap : taps)
      tap.weight = b.select(b.less_equal(0, tap.index) & b.less(tap.index, size_of(axis)), tap.weight, 0);
    return taps;
  };
  const Gather gather{onnx::joined(onnx::sizes_between(places.shape(), 0, kRank - 1), {values.dim(3)}),
                      {0, kIndexed, 2, kRank - 1}};
  const Taps columns = taps_of(1);
  Value samples;
  for (const Tap& row : taps_of(0)) {
    for (const Tap& column : columns) {
      const Value pixel = b.add(gather, {values, starts + row.index * size_of(1) + column.index});
      const Value term = b.cast(pixel, places.dtype()) * (row.weight * column.weight);
      samples = samples ? samples + term : term;
    }
  }
  return b.cast(b.sum(samples * shares, {kLevelAxis, kLevelAxis + 1}, KeepDims::kNo), values.dtype());
}

Values mmcv_deformable_attention(const Layer& layer) {
  layer.fields.dismiss({"im2col_step"});  // How many images MMCV's kernel takes at a time.
  return {merge_axes(attend_deformably(layer), 2, 4)};
}

Values bicubic_upsample(const Layer& layer) {
  Builder& b = layer.b;
  const Value x = layer.input(0, 4);
  Reals factors = layer.fields.reals("scale_factor");
  if (factors.size() == 1) factors.push_back(factors[0]);
  const auto is_whole = [](double factor) { return factor >= 1 && factor < 1e6 && factor == std::floor(factor); };
  if (factors.size() != 2 || !std::ranges::all_of(factors, is_whole))
    fail(Code::kInvalidModel, "scale_factor is {}, but must be two whole numbers", bracketed(factors));

  const bool aligns_corners = layer.fields.flag("align_corners", false);
  Shape shape = {x.dim(0), 0, 0, x.dim(1)};
  std::vector<Taps> taps;
  for (const int axis : {1, 2}) {
    shape[axis] = x.dim(axis + 1) * static_cast<int64_t>(factors[axis - 1]);
    const Value position = b.cast(b.arange(shape[axis], axis, 4), DType::kF32);
    const auto last_of = [&](const Dim& size) { return onnx::size_as(b, size - 1, DType::kF32); };
    const Value place = aligns_corners ? position * last_of(x.dim(axis + 1)) / b.max(last_of(shape[axis]), 1)
                                       : (position + 0.5) / factors[axis - 1] - 0.5;
    taps.push_back(onnx::cubic_taps(b, place, -0.75));
  }
  const Value images = b.to_channels_last(b.at_least_f32(x));
  return {b.to_channels_first(b.cast(onnx::interpolate(b, images, b.arange(x.dim(0), 0, 4), taps, shape), x.dtype()))};
}

}  // namespace

LayerTable sampling_plugins() {
  return {
      {"MMCVDeformConv2d", [](const Layer& layer) { return deformable_conv_plugin(layer, 2); }},
      {"MMCVModulatedDeformConv2d", modulated_conv},
      {"MMCVMultiScaleDeformableAttention", mmcv_deformable_attention},
      {"ModulatedDeformConv2d", modulated_conv},
      {"MultiscaleDeformableAttnPlugin_TRT", [](const Layer& layer) { return Values{attend_deformably(layer)}; }},
      {"TRTBicubicInterpolate", bicubic_upsample},
      {"grid_sampler", grid_sampler},
  };
}

}  // namespace temper

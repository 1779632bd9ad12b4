// Resize and Upsample, one axis after the other. Coordinates are computed in f32, as other runtimes do, so that nearest
// neighbours agree at ties.
#include "import/linear_resize.h"
#include "import/onnx/operators.h"
#include "import/onnx/operators/interpolation.h"

namespace temper::onnx {
namespace {

constexpr DType kReal = DType::kF32;

struct ResizedAxis {
  int axis = 0;
  Dim input;
  Dim output;
  Value scale;
  Value extent;  ///< The output's size before it was rounded.
  Value roi_start;
  Value roi_end;
};

bool is_legacy(const Call& node) { return node.op() == "Upsample" || node.opset() < 11; }

std::string_view coordinate_mode(const Call& node) {
  if (is_legacy(node) && !node.has("coordinate_transformation_mode")) return "asymmetric";
  return node.choice("coordinate_transformation_mode",
                     {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric",
                      "tf_half_pixel_for_nn", "tf_crop_and_resize"});
}

std::string_view rounding_mode(const Call& node) {
  if (is_legacy(node) && !node.has("nearest_mode")) return "floor";
  return node.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"});
}

/// Where each position of the output, along its axis of a tensor of that rank, lies in the input.
Value source_places(Builder& b, const Call& node, const ResizedAxis& resized, int rank) {
  const std::string_view mode = coordinate_mode(node);
  const Value position = b.cast(b.arange(resized.output, resized.axis, rank), kReal);
  const Value input = size_as(b, resized.input, kReal);
  const Value output = size_as(b, resized.output, kReal);
  if (mode == "asymmetric") return position / resized.scale;
  if (mode == "tf_half_pixel_for_nn") return (position + 0.5) / resized.scale;
  // The last position is that of the output as it is. ONNX's reference evaluator takes the size before it was rounded,
  // against the specification's text, and then the far corners are not aligned.
  const Value last = output - 1;
  if (mode == "align_corners") return b.select(b.less(0, last), position * (input - 1) / last, 0);
  if (mode == "tf_crop_and_resize") {
    const Value span = (resized.roi_end - resized.roi_start) * (input - 1);
    return resized.roi_start * (input - 1) + b.select(b.less(0, last), position * span / last, span / 2);
  }
  const Value centred = (position + 0.5) / resized.scale - 0.5;
  if (mode == "pytorch_half_pixel") return b.select(b.less(1, output), centred, 0);
  return mode == "half_pixel" ? centred : input / 2 * (1 - output / resized.extent) + centred;
}

Value read_at(Builder& b, Value x, int axis, Value index) { return b.take(x, flatten(index), axis); }

/// The number of times that each element is repeated, if the resize is just that.
std::optional<int64_t> repeat_count(const Call& node, const ResizedAxis& resized) {
  const std::string_view mode = coordinate_mode(node);
  const bool repeats = rounding_mode(node) == "floor"
                           ? mode == "asymmetric" || mode == "tf_half_pixel_for_nn"
                           : rounding_mode(node) != "ceil" && (mode == "half_pixel" || mode == "pytorch_half_pixel");
  const auto times = floor_div(resized.output, resized.input == 0 ? 1 : resized.input).constant();
  if (!repeats || !times || *times < 1 || resized.output != resized.input * *times) return std::nullopt;
  return resized.extent.scalar() == resized.output.constant() || resized.scale.scalar() == *times ? times
                                                                                                  : std::nullopt;
}

Value nearest(Builder& b, const Call& node, Value x, const ResizedAxis& resized, Value place) {
  if (const auto times = repeat_count(node, resized)) {
    Reindex repeated{x.shape()};
    for (int axis = 0; axis < x.rank(); ++axis)
      repeated.index.push_back(floor_div(Reindex::position(axis), axis == resized.axis ? *times : 1));
    repeated.shape[resized.axis] = resized.output;
    return b.add(repeated, {x});
  }
  const std::string_view mode = rounding_mode(node);
  Value index = mode == "floor"               ? b.floor(place)
                : mode == "ceil"              ? b.ceil(place)
                : mode == "round_prefer_ceil" ? b.floor(place + 0.5)
                                              : b.ceil(place - 0.5);
  if (is_legacy(node) && !node.has("nearest_mode")) index = b.select(b.less(resized.scale, 1), b.ceil(place), index);
  return read_at(b, x, resized.axis, b.cast(index, DType::kI64));
}

Value blend(Builder& b, const Call& node, Value x, const ResizedAxis& resized, Taps taps) {
  if (node.flag("exclude_outside")) taps = only_inside(b, taps, resized.input);
  Value result;
  Value total;
  for (const Tap& tap : taps) {
    const Value term = read_at(b, x, resized.axis, tap.index) * b.cast(tap.weight, x.dtype());
    result = result ? result + term : term;
    total = total ? total + tap.weight : tap.weight;
  }
  return node.flag("exclude_outside") ? result / b.cast(total, x.dtype()) : result;
}

/// When shrinking, the kernel is stretched to cover every element, so the taps get an axis of their own.
Value antialiased(Builder& b, const Call& node, Value x, const ResizedAxis& resized, Value place, bool is_cubic) {
  const Value scale = b.min(resized.scale, 1);
  const Value radius = b.ceil((is_cubic ? 2 : 1) / scale);
  const Dim count = read_dim(b, radius) * 2;
  const Value centre = b.along_axis(place, 0, 2);
  const Value neighbour = b.floor(centre) - radius + 1 + b.cast(b.arange(count, 1, 2), kReal);
  const Value distance = (neighbour - centre) * scale;
  Tap tap{b.cast(neighbour, DType::kI64),
          is_cubic ? cubic_weight(b, distance, node.real("cubic_coeff_a", -0.75)) : b.max(1 - b.abs(distance), 0)};
  if (node.flag("exclude_outside")) tap = only_inside(b, {tap}, resized.input).front();
  const Value weights =
      b.reshape(tap.weight / b.sum(tap.weight, {1}), joined(tap.weight.shape(), Shape(x.rank() - resized.axis - 1, 1)));
  return b.sum(b.take(x, tap.index, resized.axis) * b.cast(weights, x.dtype()), {resized.axis + 1}, KeepDims::kNo);
}

Value resize_axis(Builder& b, const Call& node, Value x, const ResizedAxis& resized, Value place) {
  const std::string_view mode = node.choice("mode", {"nearest", "linear", "cubic", "bilinear"});
  if (mode == "nearest") return nearest(b, node, x, resized, place);
  x = x.dtype() == DType::kF64 ? x : b.cast(x, kReal);
  if (node.flag("antialias")) return antialiased(b, node, x, resized, place, mode == "cubic");
  if (mode == "cubic") return blend(b, node, x, resized, cubic_taps(b, place, node.real("cubic_coeff_a", -0.75)));
  // A neighbour outside is read as the one inside, which `exclude_outside` would give all the weight to.
  return resize_linear(x, {linear_axis_at(resized.axis, place)});
}

/// Exporters pass an empty tensor for an operand that they mean to leave out.
Values listed(Builder& b, Value list, std::optional<DType> dtype = {}) {
  if (!list || element_count(list.shape()) == 0) return {};
  Values scalars = scalars_of(list);
  for (Value& scalar : scalars) scalar = b.cast(scalar, dtype.value_or(scalar.dtype()));
  return scalars;
}

void apply_scales(Builder& b, const Values& scales, double rounding, std::vector<ResizedAxis>& axes) {
  for (int i = 0; i < count_of(axes); ++i) {
    if (scales[i].scalar().value_or(1) <= 0)
      fail(Code::kInvalidModel, "a scale is {}, but must be positive", *scales[i].scalar());
    axes[i].scale = scales[i];
    axes[i].extent = size_as(b, axes[i].input, kReal) * scales[i];
    axes[i].output = scales[i].scalar() == 1.0 ? axes[i].input : read_dim(b, b.floor(axes[i].extent + rounding));
  }
}

void apply_sizes(Builder& b, const Call& node, const Values& sizes, std::vector<ResizedAxis>& axes) {
  const std::string_view policy = node.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  Value common;
  for (int i = 0; i < count_of(axes); ++i) {
    ResizedAxis& resized = axes[i];
    resized.output = read_dim(b, sizes[i]);
    resized.extent = size_as(b, resized.output, kReal);
    resized.scale =
        resized.output == resized.input ? b.scalar(1, kReal) : resized.extent / size_as(b, resized.input, kReal);
    common =
        common ? b.map(policy == "not_larger" ? ScalarOp::kMin : ScalarOp::kMax, common, resized.scale) : resized.scale;
  }
  if (policy != "stretch") apply_scales(b, Values(axes.size(), common), 0.5, axes);
}

std::vector<ResizedAxis> read_axes(Builder& b, const Call& node) {
  const Value x = node.input(0);
  // Opset 10's form, with the scales second, is accepted in any opset.
  const bool has_roi = !is_legacy(node) && node.input_count() > 2;
  const Values scales = listed(b, node.optional_operand(has_roi ? 2 : 1, "scales"), kReal);
  const Values sizes = listed(b, node.optional_input(3));
  const Values roi =
      coordinate_mode(node) == "tf_crop_and_resize" && has_roi ? listed(b, node.optional_input(1), kReal) : Values();
  std::vector<ResizedAxis> axes;
  for (const int axis :
       node.ints("axes").empty() ? axis_range(0, x.rank()) : resolve_distinct_axes(node.ints("axes"), x.rank())) {
    axes.push_back(
        {.axis = axis, .input = x.dim(axis), .roi_start = b.scalar(0, kReal), .roi_end = b.scalar(1, kReal)});
  }
  if ((sizes.empty() ? scales : sizes).size() != axes.size() || (!roi.empty() && roi.size() != 2 * axes.size())) {
    fail(Code::kInvalidModel, "{} axes are resized, but there are {} scales, {} sizes and {} bounds of a region",
         axes.size(), scales.size(), sizes.size(), roi.size());
  }
  for (int i = 0; i < count_of(roi) / 2; ++i) {
    axes[i].roi_start = roi[i];
    axes[i].roi_end = roi[i + axes.size()];
  }
  if (sizes.empty()) {
    apply_scales(b, scales, 0, axes);
  } else {
    apply_sizes(b, node, sizes, axes);
  }
  return axes;
}

Value resize(Builder& b, const Call& node) {
  Value x = node.input(0);
  const DType dtype = x.dtype();
  Value is_outside;
  for (const ResizedAxis& resized : read_axes(b, node)) {
    if (resized.scale.scalar() == 1.0 && resized.roi_start.scalar() == 0.0 && resized.roi_end.scalar() == 1.0) continue;
    const Value place = source_places(b, node, resized, x.rank());
    x = resize_axis(b, node, x, resized, place);
    if (coordinate_mode(node) != "tf_crop_and_resize") continue;
    const Value is_beyond = b.less(place, 0) | b.less(size_as(b, resized.input - 1, kReal), place);
    is_outside = is_outside ? is_outside | is_beyond : is_beyond;
  }
  if (is_outside) x = b.select(is_outside, node.real("extrapolation_value", 0), x);
  if (x.dtype() != dtype && !is_float(dtype)) x = b.clamp(b.round(x), lowest_value(dtype), highest_value(dtype));
  return b.cast(x, dtype);
}

}  // namespace

Operators resize_operators() { return {{"Resize", resize}, {"Upsample", resize}}; }

}  // namespace temper::onnx

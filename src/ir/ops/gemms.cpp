// Matmul, the convolutions and pooling: composites that combine elements over a shared axis or a window.
#include <algorithm>
#include <array>

#include "ir/builder.h"
#include "ir/ops/rules.h"

namespace temper {
namespace {

DType gemm_result_type(DType x, DType w) {
  if (is_byte_integer(x) && is_byte_integer(w)) return DType::kI32;
  if (is_fp8(x) && is_fp8(w)) return DType::kF32;
  if (x != w || x == DType::kBool) fail(Code::kInvalidModel, "{} cannot be multiplied by {}", x, w);
  return x;
}

/// Sums `x * w` over `axes`, and gives the result that shape.
Value sum_of_products(Builder& b, Value x, Value w, const Axes& axes, const Shape& shape) {
  const DType result = gemm_result_type(x.dtype(), w.dtype());
  const DType wide = is_narrow_float(result) ? DType::kF32 : result;
  const Value wide_x = b.cast(x, wide);
  const Value wide_w = b.cast(w, wide);
  return b.cast(b.reshape(b.sum(b.add(Map{ScalarOp::kMul}, {wide_x, wide_w}), axes), shape), result);
}

void require_window(const Window& window, const TensorType& x) {
  const size_t rank = window.strides.size();
  if (x.rank() != window.rank() + 2 || window.dilations.size() != rank || window.pads_before.size() != rank ||
      window.pads_after.size() != rank)
    fail(Code::kInvalidModel, "the input has {} spatial axes, but there are {} strides, {} dilations and {} pads",
         x.rank() - 2, rank, window.dilations.size(), window.pads_before.size() + window.pads_after.size());
  for (size_t axis = 0; axis < rank; ++axis)
    if (window.strides[axis] < 1 || window.dilations[axis] < 1)
      fail(Code::kInvalidModel, "strides {} and dilations {} must be at least 1", bracketed(window.strides),
           bracketed(window.dilations));
}

Shape kernel_of(const TensorType& w) { return {w.shape.begin() + 1, w.shape.end() - 1}; }

void require_conv_operands(Inference& in, const Window& window, int64_t groups) {
  in.require_inputs(2, 2);
  const TensorType& x = in.input(0);
  const TensorType& w = in.input(1);
  require_window(window, x);
  require_rank(w, x.rank(), "the weights");
  if (groups < 1) fail(Code::kInvalidModel, "group must be at least 1, but is {}", groups);
  in.require_equal(x.shape.back(), w.shape.back() * groups,
                   text("the input has {{}} channels, but the weights with group={} need {{}}", groups));
  in.require({floor_mod(w.dim(0), groups), "{} output channels cannot be split into {} groups", {w.dim(0), groups}});
  for (const Dim& size : kernel_of(w)) in.require_at_most(1, size, "a kernel size must be at least {}, but is {}");
}

Shape image_shape(const Dim& batch, Shape spatial, const Dim& channels) {
  spatial.insert(spatial.begin(), batch);
  spatial.push_back(channels);
  return spatial;
}

Shape window_positions(const Window& window, const Shape& x, const Shape& kernel) {
  Shape sizes;
  for (int axis = 0; axis < window.rank(); ++axis) sizes.push_back(window.output_size(axis, x[axis + 1], kernel[axis]));
  return sizes;
}

Shape transposed_positions(const Window& window, const Shape& x, const Shape& kernel) {
  Shape sizes;
  for (int axis = 0; axis < window.rank(); ++axis)
    sizes.push_back((x[axis + 1] - 1) * window.strides[axis] + (kernel[axis] - 1) * window.dilations[axis] + 1 -
                    window.pads_before[axis] - window.pads_after[axis]);
  return sizes;
}

Shape checked_window_positions(Inference& in, const Window& window, const Shape& kernel) {
  const Shape& x = in.input(0).shape;
  Shape sizes = window_positions(window, x, kernel);
  for (int axis = 0; axis < window.rank(); ++axis)
    in.require({one_if_less(sizes[axis], 0),
                "a kernel of size {} does not fit an input of size {}",
                {kernel[axis], x[axis + 1]}});
  return sizes;
}

/// Where tap `tap` of output position `position` reads along a spatial axis.
using SourceOfTap = std::function<Dim(int axis, const Dim& position, const Dim& tap)>;

SourceOfTap sliding(const Window& window) {
  return [&window](int axis, const Dim& position, const Dim& tap) {
    return position * window.strides[axis] + tap * window.dilations[axis] - window.pads_before[axis];
  };
}

/// `x` as [n, positions..., groups, 1, kernel..., channels of a group].
Value windows_of(Builder& b, Value x, const Shape& positions, const Shape& kernel, const Dim& groups,
                 const Dim& group_channels, const SourceOfTap& source, Value fill) {
  const int rank = count_of(kernel);
  Reindex windows{image_shape(x.dim(0), positions, groups), {Reindex::position(0)}};
  windows.shape.emplace_back(1);
  windows.shape.insert(windows.shape.end(), kernel.begin(), kernel.end());
  windows.shape.push_back(group_channels);
  for (int axis = 0; axis < rank; ++axis)
    windows.index.push_back(source(axis, Reindex::position(1 + axis), Reindex::position(rank + 3 + axis)));
  windows.index.push_back(Reindex::position(rank + 1) * group_channels + Reindex::position(2 * rank + 3));
  return b.add(windows, {x, fill});
}

Axes window_axes(int spatial_rank) { return axis_range(spatial_rank + 3, 2 * spatial_rank + 4); }

Value convolve(Builder& b, Value x, Value w, int64_t groups, const Shape& positions, const SourceOfTap& source) {
  const Shape kernel = kernel_of(w.type());
  const Value windows = windows_of(b, x, positions, kernel, groups, w.shape().back(), source, b.scalar(0, x.dtype()));
  Shape grouped = w.shape();
  grouped[0] = floor_div(grouped[0], groups);
  grouped.insert(grouped.begin(), groups);
  grouped.insert(grouped.begin(), kernel.size() + 1, 1);
  return sum_of_products(b, windows, b.reshape(w, grouped), window_axes(count_of(kernel)),
                         image_shape(x.dim(0), positions, w.dim(0)));
}

Shape batch_of(const TensorType& x) { return {x.shape.begin(), x.shape.end() - 2}; }

}  // namespace

Types MatMul::infer(Inference& in) const {
  in.require_inputs(2, 2);
  const TensorType& x = in.input(0);
  const TensorType& w = in.input(1);
  if (x.rank() < 2 || (w.rank() != 2 && w.rank() != x.rank()))
    fail(Code::kInvalidModel, "{} and {} are not matrices of one rank", x, w);
  in.require_equal(x.shape.back(), w.shape.back(), "the first matrix has {} columns, but the second has {} rows");
  Shape shape = common_shape(in, {batch_of(x), batch_of(w)});
  shape.push_back(x.dim(x.rank() - 2));
  shape.push_back(w.dim(w.rank() - 2));
  return {{gemm_result_type(x.dtype, w.dtype), shape}};
}

Value MatMul::expand(Builder& b, const Values& inputs) const {
  std::vector<ShapeCheck> already_checked;
  Inference in({inputs[0].type(), inputs[1].type()}, already_checked);
  const Shape shape = infer(in)[0].shape;
  const int rank = count_of(shape);
  const Value x = b.unsqueeze(inputs[0], {rank - 1});
  const Value w = b.unsqueeze(b.with_rank(inputs[1], rank), {rank - 2});
  return sum_of_products(b, x, w, {rank}, shape);
}

Window Window::plain(int spatial_rank) {
  return {Ints(spatial_rank, 1), Ints(spatial_rank, 1), std::vector<Dim>(spatial_rank, 0),
          std::vector<Dim>(spatial_rank, 0)};
}

Dim Window::output_size(int axis, const Dim& input_size, const Dim& kernel_size) const {
  const Dim reach = (kernel_size - 1) * dilations[axis] + 1;
  return floor_div(input_size + pads_before[axis] + pads_after[axis] - reach, strides[axis]) + 1;
}

Types Conv::infer(Inference& in) const {
  require_conv_operands(in, window, groups);
  const TensorType& x = in.input(0);
  const TensorType& w = in.input(1);
  return {{gemm_result_type(x.dtype, w.dtype),
           image_shape(x.dim(0), checked_window_positions(in, window, kernel_of(w)), w.dim(0))}};
}

Value Conv::expand(Builder& b, const Values& inputs) const {
  const Shape positions = window_positions(window, inputs[0].shape(), kernel_of(inputs[1].type()));
  return convolve(b, inputs[0], inputs[1], groups, positions, sliding(window));
}

Types ConvTranspose::infer(Inference& in) const {
  require_conv_operands(in, window, groups);
  const TensorType& x = in.input(0);
  const TensorType& w = in.input(1);
  const Shape positions = transposed_positions(window, x.shape, kernel_of(w));
  require_sizes(in, positions);
  return {{gemm_result_type(x.dtype, w.dtype), image_shape(x.dim(0), positions, w.dim(0))}};
}

Value ConvTranspose::expand(Builder& b, const Values& inputs) const {
  const Shape x = inputs[0].shape();
  const Shape kernel = kernel_of(inputs[1].type());
  // A tap that falls between two input positions is given a negative index, so that it reads zero.
  const auto source = [&](int axis, const Dim& position, const Dim& tap) {
    const Dim spread = position + window.pads_before[axis] - tap * window.dilations[axis];
    const Dim nearest = floor_div(spread, window.strides[axis]);
    const Dim beyond_any = x[axis + 1] + kernel[axis] * window.dilations[axis] + max(-window.pads_after[axis], 0) + 1;
    return nearest - floor_mod(spread, window.strides[axis]) * beyond_any;
  };
  return convolve(b, inputs[0], inputs[1], groups, transposed_positions(window, x, kernel), source);
}

std::span<const std::string_view> enum_names(PoolKind /*tag*/) {
  static constexpr std::array<std::string_view, 2> kNames = {"max", "average"};
  return kNames;
}

Types Pool::infer(Inference& in) const {
  in.require_inputs(1, 1);
  const TensorType& x = in.input(0);
  require_window(window, x);
  if (kind == PoolKind::kAverage) require_float(x, "the input");
  if (count_of(kernel) != window.rank() ||
      std::any_of(kernel.begin(), kernel.end(), [](int64_t size) { return size < 1; }))
    fail(Code::kInvalidModel, "the kernel {} must have {} sizes of at least 1", bracketed(kernel), window.rank());
  return {{x.dtype, image_shape(x.dim(0), checked_window_positions(in, window, to_shape(kernel)), x.shape.back())}};
}

Value Pool::expand(Builder& b, const Values& inputs) const {
  const Value x = inputs[0];
  const Combine combine = kind == PoolKind::kMax ? Combine::kMax : Combine::kSum;
  const Shape positions = window_positions(window, x.shape(), to_shape(kernel));
  const Value windows = windows_of(b, x, positions, to_shape(kernel), x.shape().back(), 1, sliding(window),
                                   b.constant(identity_of(combine, x.dtype())));
  const Axes taps = axis_range(window.rank() + 3, 2 * window.rank() + 3);
  const Value pooled = kind == PoolKind::kMax ? b.reduce(combine, windows, taps) : b.mean(windows, taps);
  return b.reshape(pooled, image_shape(x.dim(0), positions, x.shape().back()));
}

}  // namespace temper

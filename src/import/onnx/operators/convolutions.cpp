#include "import/onnx/operators/convolutions.h"

#include <algorithm>

#include "import/onnx/operators.h"
#include "import/windows.h"

namespace temper::onnx {
namespace {

std::string_view auto_pad(const Call& node) {
  return node.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
}

OddPad odd_pad(const Call& node) { return auto_pad(node) == "SAME_UPPER" ? OddPad::kAfter : OddPad::kBefore; }

Shape kernel_of(Builder& b, const Call& node, Value x, Value weights) {
  require_rank(x, 3, INT32_MAX, "the input");
  require_rank(weights, x.rank(), "the tensor of weights");
  Shape kernel = sizes_between(weights.shape(), 2, x.rank());
  for (int axis = 0; axis < count_of(kernel) && !node.ints("kernel_shape").empty(); ++axis) {
    b.require_equal(node.ints("kernel_shape", count_of(kernel), {})[axis], kernel[axis],
                    "kernel_shape has a size {} where the weights have {}");
  }
  return kernel;
}

Value with_bias(Builder& b, Value channels_last, Value bias) {
  if (!bias) return b.to_channels_first(channels_last);
  b.require_equal(element_count(bias.shape()), channels_last.shape().back(),
                  "the bias has {} values, but there are {} output channels");
  return b.to_channels_first(channels_last + flatten(bias));
}

Value convolution(Builder& b, const Call& node) {
  return convolve(b, node, node.input(0), node.input(1), node.optional_input(2));
}

Window transposed_window(const Call& node, const Shape& input, const Shape& kernel) {
  const int rank = count_of(kernel);
  Window window = explicit_window(node, rank);
  const Ints extra = node.ints("output_padding", rank, 0);
  const Ints wanted = node.ints("output_shape");
  if (!wanted.empty() && count_of(wanted) != rank && count_of(wanted) != rank + 2) {
    fail(Code::kInvalidModel, "output_shape is {}, but there are {} spatial axes", bracketed(wanted), rank);
  }
  for (int axis = 0; axis < rank; ++axis) {
    if (!wanted.empty() || auto_pad(node).starts_with("SAME")) {
      const Dim full =
          (input[axis] - 1) * window.strides[axis] + kernel_extent(window, axis, kernel[axis]) + extra[axis];
      const Dim excess =
          full - (wanted.empty() ? input[axis] * window.strides[axis] : wanted[wanted.size() - rank + axis]);
      split_padding(window, axis, max(excess, 0), odd_pad(node));
      if (!wanted.empty()) window.pads_after[axis] += min(excess, 0);
    }
    window.pads_after[axis] += -Dim(extra[axis]);
  }
  return window;
}

Value transposed_convolution(Builder& b, const Call& node) {
  const Value x = node.input(0);
  const Value stored = node.input(1);  // [in, out / groups, kernel...]
  const Shape kernel = kernel_of(b, node, x, stored);
  const int64_t groups = node.positive("group", 1);
  b.require_equal(x.dim(1), stored.dim(0), "the input has {} channels, but the weights are for {}");
  const Dim group_inputs = floor_div(stored.dim(0), groups);
  const Value grouped = b.reshape(stored, joined({groups, group_inputs, stored.dim(1)}, kernel));
  const Value weights =
      b.reshape(b.move_axis(grouped, 1, x.rank()), joined(joined({stored.dim(1) * groups}, kernel), {group_inputs}));
  const Window window = transposed_window(node, sizes_between(x.shape(), 2, x.rank()), kernel);
  return with_bias(b, b.add(ConvTranspose{window, groups}, {b.to_channels_last(x), weights}), node.optional_input(2));
}

Value columns_to_image(Builder& b, const Call& node) {
  const Value x = node.input(0);
  require_rank(x, 3, "the input");
  // Each axis more multiplies the work of reasoning about the sizes, so an open number of them is kept small.
  const Dim length = element_count(node.input(1).shape());
  const Shape list = {length.is_constant() ? length : node.settle(length, Ranks{1, 2, 3})};
  const Shape image = read_dims(b, b.reshape(node.input(1), list));
  const Shape block = read_dims(b, b.reshape(node.input(2), list), {1, Interval::kHighest});
  const int rank = count_of(image);
  const Window window = explicit_window(node, rank);
  const Dim channels = floor_div(x.dim(1), element_count(block));
  Shape columns = joined({x.dim(0), channels}, block);
  Axes from = {0, 1};
  Values places;
  for (int axis = 0; axis < rank; ++axis) {
    columns.push_back(window.output_size(axis, image[axis], block[axis]));
    from.push_back(kIndexed);
    places.push_back(b.arange(block[axis], 2 + axis, 2 + 2 * rank) * b.dim(window.dilations[axis]) +
                     b.arange(columns.back(), 2 + rank + axis, 2 + 2 * rank) * b.dim(window.strides[axis]) -
                     b.dim(window.pads_before[axis]));
  }
  places.insert(places.begin(), {b.full(joined({x.dim(0), channels}, image), 0, x.dtype()), b.reshape(x, columns)});
  return b.add(Scatter{from, x.dtype() == DType::kBool ? Combine::kMax : Combine::kSum}, places);
}

}  // namespace

Window explicit_window(const Call& node, int spatial_rank) {
  const Shape pads = to_shape(auto_pad(node) == "VALID" ? Ints(2 * std::size_t(spatial_rank))
                                                        : node.ints("pads", 2 * spatial_rank, 0));
  Window window{node.ints("strides", spatial_rank, 1), node.ints("dilations", spatial_rank, 1),
                sizes_between(pads, 0, spatial_rank), sizes_between(pads, spatial_rank, 2 * spatial_rank)};
  for (const Ints& steps : {window.strides, window.dilations}) {
    if (std::ranges::any_of(steps, [](int64_t step) { return step < 1; })) {
      fail(Code::kInvalidModel, "strides {} and dilations {} must be positive", bracketed(window.strides),
           bracketed(window.dilations));
    }
  }
  return window;
}

Window window_for(const Call& node, const Shape& input, const Shape& kernel) {
  const Window window = explicit_window(node, count_of(kernel));
  return auto_pad(node).starts_with("SAME") ? with_same_padding(window, input, kernel, odd_pad(node)) : window;
}

Value convolve(Builder& b, const Call& node, Value x, Value weights, Value bias) {
  const Shape kernel = kernel_of(b, node, x, weights);
  const int64_t groups = node.positive("group", 1);
  if (provably_not(equal(x.dim(1), weights.dim(1) * groups))) {
    throw Error(Code::kInvalidModel, text("the input has {} channels, but weights {} with group={} need {}", x.dim(1),
                                          bracketed(weights.shape()), groups, weights.dim(1) * groups))
        .add_note("Conv expects channels on axis 1");
  }
  const Window window = window_for(node, sizes_between(x.shape(), 2, x.rank()), kernel);
  return with_bias(b, b.add(Conv{window, groups}, {b.to_channels_last(x), b.to_channels_last(weights)}), bias);
}

Operators convolution_operators() {
  return {{"Col2Im", columns_to_image}, {"Conv", convolution}, {"ConvTranspose", transposed_convolution}};
}

}  // namespace temper::onnx

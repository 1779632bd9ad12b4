#include "import/onnx/operators/convolutions.h"

#include <algorithm>
#include <numeric>
#include <tuple>
#include <utility>

#include "import/onnx/operators.h"
#include "import/windows.h"

namespace temper::onnx {
namespace {

std::string_view auto_pad(const Call& node) {
  return node.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
}

OddPad odd_pad(const Call& node) { return auto_pad(node) == "SAME_UPPER" ? OddPad::kAfter : OddPad::kBefore; }

/// The window of an operator that has `auto_pad`, before any padding that depends on the sizes.
Window declared_window(const Call& node, int spatial_rank) {
  Window window = explicit_window(node, spatial_rank);
  if (auto_pad(node) == "VALID") window.pads_before = window.pads_after = Shape(spatial_rank, 0);
  return window;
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
  Window window = declared_window(node, rank);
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

/// The `x` in [0, modulus) for which `value * x` leaves a remainder of 1. The two have no common divisor.
int64_t modular_inverse(int64_t value, int64_t modulus) {
  int64_t remainder = modulus;
  int64_t factor = 0;
  for (int64_t next = value % modulus, next_factor = 1; next != 0;) {
    factor = std::exchange(next_factor, factor - remainder / next * next_factor);
    remainder = std::exchange(next, remainder % next);
  }
  return factor < 0 ? factor + modulus : factor;
}

/// One of the two terms of `tap * dilation + block * stride`, which is where an element of a block lies in an image.
struct Stepping {
  Dim count;
  int64_t step = 1;

  /// The spacing of this term's solutions for one image position.
  int64_t period(const Stepping& other) const { return other.step / std::gcd(step, other.step); }
  Dim most_solutions(const Stepping& other) const { return ceil_div(count, period(other)); }
};

/// The solution of `i * first.step + j * second.step == place` with the `number`th least `i`. Where there is none, `i`
/// or `j` is out of range.
std::pair<Dim, Dim> solve_place(const Stepping& first, const Stepping& second, const Dim& place, const Dim& number) {
  const int64_t divisor = std::gcd(first.step, second.step);
  const int64_t period = first.period(second);
  const Dim least = floor_mod(floor_div(place, divisor) * modular_inverse(first.step / divisor, period), period);
  const Dim i = least + number * period;
  return {i + floor_mod(place, divisor) * first.count, floor_div(place - i * first.step, second.step)};
}

// Each pixel gathers the elements that fall on it, and no others, so the work is about that of reading the input.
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
  Shape gathered = joined({x.dim(0), channels}, image);
  std::vector<Dim> index(2 + 2 * rank);
  for (const int axis : {0, 1}) index[axis] = Reindex::position(axis);
  for (int axis = 0; axis < rank; ++axis) {
    const Stepping taps{block[axis], window.dilations[axis]};
    const Stepping blocks{window.output_size(axis, image[axis], block[axis]), window.strides[axis]};
    columns.push_back(blocks.count);
    const Dim place = Reindex::position(2 + axis) + window.pads_before[axis];
    const Dim number = Reindex::position(2 + rank + axis);
    Dim& tap = index[2 + axis];
    Dim& which = index[2 + rank + axis];
    if (provably(less(blocks.most_solutions(taps), taps.most_solutions(blocks)))) {
      std::tie(which, tap) = solve_place(blocks, taps, place, number);
      gathered.push_back(blocks.most_solutions(taps));
    } else {
      std::tie(tap, which) = solve_place(taps, blocks, place, number);
      gathered.push_back(taps.most_solutions(blocks));
    }
  }
  const Value elements = b.add(Reindex{gathered, index}, {b.reshape(x, columns), b.scalar(0, x.dtype())});
  return b.reduce(x.dtype() == DType::kBool ? Combine::kMax : Combine::kSum, elements,
                  axis_range(2 + rank, 2 + 2 * rank), KeepDims::kNo);
}

}  // namespace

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

Window explicit_window(const Call& node, int spatial_rank) {
  const Shape pads = to_shape(node.ints("pads", 2 * spatial_rank, 0));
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
  const Window window = declared_window(node, count_of(kernel));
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

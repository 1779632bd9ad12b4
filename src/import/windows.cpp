#include "import/windows.h"

namespace temper {
namespace {

/// For each output position along `axis`, how many of its taps lie in [low, high).
Value taps_inside(Builder& b, const Window& window, int axis, int64_t kernel, const Dim& outputs, const Dim& low,
                  const Dim& high) {
  const Value position = b.arange(outputs, 0, 2) * b.dim(window.strides[axis]) +
                         b.arange(kernel, 1, 2) * b.dim(window.dilations[axis]) - b.dim(window.pads_before[axis]);
  const Value inside = b.less_equal(b.dim(low), position) & b.less(position, b.dim(high));
  return b.sum(b.cast(inside, DType::kF32), {1}, KeepDims::kNo);
}

}  // namespace

Shape spatial_sizes(Value channels_last) {
  const Shape& shape = channels_last.shape();
  return {shape.begin() + 1, shape.end() - 1};
}

Dim kernel_extent(const Window& window, int axis, const Dim& kernel_size) {
  return (kernel_size - 1) * window.dilations[axis] + 1;
}

void split_padding(Window& window, int axis, const Dim& total, OddPad odd) {
  const Dim half = floor_div(total, 2);
  window.pads_before[axis] = odd == OddPad::kAfter ? half : total - half;
  window.pads_after[axis] = total - window.pads_before[axis];
}

Window with_same_padding(Window window, const Shape& input, const Shape& kernel, OddPad odd) {
  for (int axis = 0; axis < window.rank(); ++axis) {
    const Dim stride = window.strides[axis];
    const Dim reach = (ceil_div(input[axis], stride) - 1) * stride + kernel_extent(window, axis, kernel[axis]);
    split_padding(window, axis, max(reach - input[axis], 0), odd);
  }
  return window;
}

Window with_ceiling(Window window, const Shape& input, const Shape& kernel) {
  for (int axis = 0; axis < window.rank(); ++axis) {
    const Dim stride = window.strides[axis];
    const Dim extent = kernel_extent(window, axis, kernel[axis]);
    const Dim end = input[axis] + window.pads_before[axis];
    const Dim outputs = min(ceil_div(end + window.pads_after[axis] - extent, stride) + 1, ceil_div(end, stride));
    if (outputs != window.output_size(axis, input[axis], kernel[axis])) {
      window.pads_after[axis] = (outputs - 1) * stride + extent - end;
    }
  }
  return window;
}

Window cropped_to(Window window, const Shape& input, const Shape& kernel, const Shape& output) {
  for (int axis = 0; axis < window.rank(); ++axis) {
    const Dim full = (input[axis] - 1) * window.strides[axis] + kernel_extent(window, axis, kernel[axis]);
    window.pads_after[axis] = full - window.pads_before[axis] - output[axis];
  }
  return window;
}

Value average_pool(Value x, const Ints& kernel, const Window& window, const Window& counted) {
  Builder& b = x.builder();
  const Value mean = b.add(Pool{PoolKind::kAverage, kernel, window}, {x});
  Value factor;
  for (int axis = 0; axis < window.rank(); ++axis) {
    if (provably(less_equal(window.pads_before[axis], counted.pads_before[axis])) &&
        provably(less_equal(window.pads_after[axis], counted.pads_after[axis]))) {
      continue;
    }
    const Value taps = taps_inside(b, window, axis, kernel[axis], mean.dim(axis + 1), -counted.pads_before[axis],
                                   x.dim(axis + 1) + counted.pads_after[axis]);
    const Value ratio = b.along_axis(static_cast<double>(kernel[axis]) / b.max(taps, 1), axis + 1, x.rank());
    factor = factor ? factor * ratio : ratio;
  }
  return factor ? mean * b.cast(factor, x.dtype()) : mean;
}

}  // namespace temper

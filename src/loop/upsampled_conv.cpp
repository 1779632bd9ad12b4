#include "loop/upsampled_conv.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "support/tensors.h"

namespace temper::loop {
namespace {

/// How often each element is repeated along each axis, if that is all that `value` does to its operand.
std::optional<Ints> repeats_of(Value value) {
  const auto* reindex = value.produced_by<Reindex>();
  if (reindex == nullptr || value.operand(0).rank() != value.rank()) return std::nullopt;
  Ints repeats;
  for (int axis = 0; axis < value.rank(); ++axis) {
    const Atom* quotient = reindex->index[axis].as_atom();
    const bool is_divided = quotient != nullptr && quotient->kind == Atom::Kind::kFloorDiv;
    const int64_t times = is_divided ? quotient->operands[1].constant().value_or(0) : 1;
    if (times < 1 || reindex->index[axis] != floor_div(Reindex::position(axis), times) ||
        value.dim(axis) != value.operand(0).dim(axis) * times)
      return std::nullopt;
    repeats.push_back(times);
  }
  return repeats;
}

bool has_summable_taps(DType dtype) { return dtype == DType::kF32 || dtype == DType::kF16 || dtype == DType::kBF16; }

/// Along one axis of f32 weights: tap `t` meets copy `r` of a pixel at tap `taps - 1 - t + r` of the result.
Tensor summed_taps(const Tensor& weights, int axis, int64_t repeats) {
  Ints shape = weights.shape();
  const int64_t taps = shape[axis];
  const int64_t inner = checked_product(Ints(shape.begin() + axis + 1, shape.end()));
  shape[axis] += repeats - 1;
  Tensor result = Tensor::empty(DType::kF32, shape);
  std::ranges::fill(result.elements<float>(), 0);
  const float* from = weights.elements<float>().data();
  for (int64_t line = 0; line < weights.element_count() / inner; ++line, from += inner) {
    float* to = result.elements<float>().data() + (line / taps * shape[axis] + taps - 1 - line % taps) * inner;
    for (int64_t copy = 0; copy < repeats; ++copy, to += inner) std::transform(from, from + inner, to, to, std::plus());
  }
  return result;
}

}  // namespace

std::optional<Values> fold_upsampling_into_conv(Builder& b, const Node& node, const Values& inputs) {
  constexpr double kLargestWeight = 1 << 8;  // Their sums must fit in f16 if they do.
  constexpr int64_t kMostPhases = 8;
  const auto* conv = node.op.as<Conv>();
  if (conv == nullptr) return std::nullopt;
  const Window& window = conv->window;
  const Ints ones(window.rank(), 1);
  const Tensor* weights = inputs[1].constant();
  if (weights == nullptr || !has_summable_taps(weights->dtype()) || weights->element_count() == 0 ||
      conv->groups != 1 || window.strides != ones || window.dilations != ones)
    return std::nullopt;

  Value x = inputs[0];
  Window transposed = Window::plain(window.rank());
  while (const std::optional<Ints> repeats = repeats_of(x)) {
    if (repeats->front() != 1 || repeats->back() != 1) break;
    for (int axis = 0; axis < window.rank(); ++axis) transposed.strides[axis] *= (*repeats)[axis + 1];
    x = x.operand(0);
  }
  if (transposed.strides == ones || checked_product(transposed.strides) > kMostPhases) return std::nullopt;
  for (int axis = 0; axis < window.rank(); ++axis) {
    const int64_t reach = weights->shape()[axis + 1] - 1;
    const int64_t stride = transposed.strides[axis];
    // Otherwise the phases differ in their number of taps, or nothing is saved.
    if (reach % stride != 0 || (stride > 1 && reach == 0)) return std::nullopt;
    transposed.pads_before[axis] = reach - window.pads_before[axis];
    transposed.pads_after[axis] = reach - window.pads_after[axis];
  }

  Tensor sums = convert(*weights, DType::kF32);
  if (!std::ranges::all_of(sums.elements<float>(), [&](float weight) { return std::abs(weight) <= kLargestWeight; }))
    return std::nullopt;
  for (int axis = 0; axis < window.rank(); ++axis) sums = summed_taps(sums, axis + 1, transposed.strides[axis]);
  return Values{b.add(ConvTranspose{transposed}, {x, b.constant(convert(sums, weights->dtype()))})};
}

}  // namespace temper::loop

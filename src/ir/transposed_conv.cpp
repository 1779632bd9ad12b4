#include "ir/transposed_conv.h"

namespace temper {
namespace {

/// Phases of the stride along one axis that have the same number of taps.
struct PhaseRange {
  int64_t first = 0;
  int64_t count = 0;
  int64_t taps = 0;
};

/// The result of a transposed convolution at those phases, with zeros at the others.
Value convolve_phases(Builder& b, const Window& window, Value x, Value w, const Shape& shape,
                      const std::vector<PhaseRange>& phases) {
  const int rank = window.rank();
  const auto at = Reindex::position;
  Shape channels;  // [phases..., out]
  for (const PhaseRange& along : phases) channels.emplace_back(along.count);
  channels.push_back(w.dim(0));
  Reindex by_phase{channels, {at(rank)}};  // [phases..., out, taps..., in]
  Shape filters = {element_count(channels)};
  Window full = Window::plain(rank);
  Reindex interleave{shape, std::vector<Dim>(2 * rank + 2)};
  for (int axis = 0; axis < rank; ++axis) {
    const auto [first, count, taps] = phases[axis];
    const int64_t stride = window.strides[axis];
    by_phase.shape.emplace_back(taps);
    by_phase.index.push_back((taps - 1 - at(rank + 1 + axis)) * stride + first + at(axis));
    filters.emplace_back(taps);
    full.pads_before[axis] = full.pads_after[axis] = taps - 1;
    const Dim place = at(axis + 1) + window.pads_before[axis];
    interleave.index[axis + 1] = floor_div(place, stride);
    interleave.index[rank + axis + 1] = floor_mod(place, stride) - first;
  }
  by_phase.shape.push_back(w.shape().back());
  by_phase.index.push_back(at(2 * rank + 1));
  filters.push_back(w.shape().back());
  interleave.index.front() = at(0);
  interleave.index.back() = at(rank + 1);
  const Value y = b.add(Conv{full}, {x, b.reshape(b.add(by_phase, {w}), filters)});
  channels.insert(channels.begin(), y.shape().begin(), y.shape().end() - 1);
  return b.add(interleave, {b.reshape(y, channels), b.scalar(0, y.dtype())});
}

}  // namespace

// Phases with fewer taps get a convolution of their own: taps of zero would spread an infinite input to them as NaN.
std::optional<Value> convolve_by_phase(Builder& b, const ConvTranspose& conv, Value x, Value w, const Shape& shape) {
  constexpr int kMostAxes = 3;
  const Window& window = conv.window;
  if (conv.groups != 1 || window.rank() > kMostAxes || window.dilations != Ints(window.rank(), 1) ||
      !static_sizes(w.shape()))
    return std::nullopt;
  std::vector<std::vector<PhaseRange>> parts(1);
  for (int axis = 0; axis < window.rank(); ++axis) {
    const int64_t stride = window.strides[axis];
    const int64_t taps = w.dim(axis + 1).value() / stride;
    const int64_t longer = w.dim(axis + 1).value() % stride;
    if (taps == 0) return std::nullopt;
    for (int part = count_of(parts) - 1; part >= 0; --part) {
      parts[part].push_back({longer, stride - longer, taps});
      if (longer == 0) continue;
      parts.push_back(parts[part]);
      parts.back().back() = {0, longer, taps + 1};
    }
  }
  Value sum;
  for (const std::vector<PhaseRange>& phases : parts) {
    const Value part = convolve_phases(b, window, x, w, shape, phases);
    sum = sum ? sum + part : part;
  }
  return sum;
}

}  // namespace temper

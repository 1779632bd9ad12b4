// A convolution of bytes pads with its input's zero point, and kernels pad with zeros. The difference is a constant for
// each way in which a window can hang over the border, so it goes into the epilogue and the input need not be copied.
#include <algorithm>
#include <limits>
#include <span>

#include "passes/patterns.h"
#include "passes/rules/rules.h"
#include "passes/weights.h"
#include "support/tensors.h"

namespace temper {
namespace {

using enum ScalarOp;

/// A table may have the 16 entries of a 3x3 kernel, or be as large as the weights.
constexpr int64_t kLeastOverhangLimit = 16;

/// How many taps of a window lie in the padding at one end of an axis.
struct Overhang {
  Dim taps;  ///< In terms of the output's position.
  int64_t most = 0;
};

/// Before and after each spatial axis in turn.
std::vector<Overhang> overhangs_of(const Window& window, const Shape& input, const Shape& output, const Ints& weights) {
  std::vector<Overhang> overhangs;
  for (int axis = 0; axis < window.rank(); ++axis) {
    const int64_t kernel = weights[axis + 1];
    const int64_t dilation = window.dilations[axis];
    const auto start = [&](const Dim& position) { return position * window.strides[axis] - window.pads_before[axis]; };
    const auto excess = [&](const Dim& position) {
      return start(position) + (kernel - 1) * dilation + 1 - input[axis + 1];
    };
    const auto add = [&](const Dim& distance, int64_t farthest) {
      const int64_t most = std::clamp<int64_t>(ceil_div(std::max<int64_t>(farthest, 0), dilation), 0, kernel);
      overhangs.push_back({clamp(ceil_div(distance, dilation), 0, most), most});
    };
    const Dim position = Reindex::position(axis + 1);
    add(-start(position), window.pads_before[axis].value());
    add(excess(position), excess(output[axis + 1] - 1).constant().value_or(window.pads_after[axis].value()));
  }
  return overhangs;
}

/// For each combination of overhangs, in row-major order, and each row of the weights, the sum of those in the padding.
std::vector<double> sums_in_padding(const Tensor& weights, const std::vector<Overhang>& overhangs, int64_t cases) {
  const Ints& shape = weights.shape();
  const int64_t rows = shape.front();
  const int64_t taps = weights.element_count() / rows / shape.back();
  const std::vector<double> by_tap = row_sums(weights.reshaped({rows * taps, shape.back()}));
  const auto is_in_padding = [&](int64_t which, int64_t tap) {
    bool is_outside = false;
    for (int end = count_of(overhangs) - 1; end >= 0; --end) {
      const int64_t kernel = shape[end / 2 + 1];
      const int64_t from_end = end % 2 == 0 ? tap % kernel : kernel - 1 - tap % kernel;
      is_outside |= from_end < which % (overhangs[end].most + 1);
      which /= overhangs[end].most + 1;
      if (end % 2 == 0) tap /= kernel;
    }
    return is_outside;
  };
  std::vector<double> sums(cases * rows);
  for (int64_t which = 0; which < cases; ++which) {
    for (int64_t tap = 0; tap < taps; ++tap) {
      if (!is_in_padding(which, tap)) continue;
      for (int64_t row = 0; row < rows; ++row) sums[which * rows + row] += by_tap[row * taps + tap];
    }
  }
  return sums;
}

/// Finding a row's position takes divisions. By 64-bit sizes that are not constants, those cost more than a copy, and
/// take the compiler seconds for each kernel.
bool has_cheap_positions(const Shape& output) {
  double most_rows = 1;
  for (const Dim& size : std::span(output).first(output.size() - 1))
    most_rows *= static_cast<double>(size.bounds().max);
  return most_rows <= std::numeric_limits<std::int32_t>::max() ||
         static_sizes(Shape(output.begin() + 1, output.end())).has_value();
}

/// Null unless the value is `cast(conv(x, constant i8)) * constant`.
Value scaled_conv(Value value) {
  if (!is_map(value, kMul) || !is_channel_constant(value.operand(1)) || !is_map(value.operand(0), kCast)) return {};
  const Value conv = value.operand(0).operand(0);
  const Tensor* weights = conv.produced_by<Conv>() != nullptr ? conv.operand(1).constant() : nullptr;
  return weights != nullptr && weights->dtype() == DType::kI8 && weights->element_count() > 0 ? conv : Value();
}

// conv(pad(x, p), w) * scale + shift -> conv(x, w) * scale + (shift + p * scale * the sum of the weights in the
// padding)
std::optional<Value> pad_in_epilogue(Builder& b, const Match<Map>& map) {
  if (map.op.op != kAdd || map.type().dtype != DType::kF32 || !is_channel_constant(map.input(1))) return std::nullopt;
  const Value scaled = map.input(0);
  const Value sums = scaled_conv(scaled);
  if (!sums || !map.is_used_once(scaled) || !map.is_used_once(scaled.operand(0)) || !map.is_used_once(sums) ||
      sums.shape() != map.type().shape || !has_cheap_positions(sums.shape())) {
    return std::nullopt;
  }
  const Conv& conv = *sums.produced_by<Conv>();
  const Value padded = sums.operand(0);
  if (padded.produced_by<Reindex>() == nullptr || padded.producer()->inputs.size() != 2) return std::nullopt;
  const std::optional<double> fill = padded.operand(1).scalar();
  const Window plain = Window::plain(conv.window.rank());
  if (!fill || conv.window.pads_before != plain.pads_before || conv.window.pads_after != plain.pads_after)
    return std::nullopt;
  const std::optional<Window> window = window_with_padding(conv.window, padded, *fill);
  if (!window) return std::nullopt;

  const Tensor& weights = *sums.operand(1).constant();
  const int64_t rows = weights.shape().front();
  const std::vector<Overhang> overhangs =
      overhangs_of(*window, padded.operand(0).shape(), sums.shape(), weights.shape());
  const int64_t limit = std::max<int64_t>(kLeastOverhangLimit, weights.element_count() / rows / sizeof(float));
  int64_t cases = 1;
  Dim which;
  for (const auto& [taps, most] : overhangs) {
    cases *= most + 1;
    if (cases > limit) return std::nullopt;
    which = which * (most + 1) + taps;
  }

  const std::vector<double> scales = to_doubles(*scaled.operand(1).constant());
  const std::vector<double> shifts = to_doubles(*map.input(1).constant());
  std::vector<double> table = sums_in_padding(weights, overhangs, cases);
  for (std::size_t i = 0; i < table.size(); ++i)
    table[i] = shifts[i % shifts.size()] + *fill * scales[i % scales.size()] * table[i];
  Reindex by_position{sums.shape(), {which, Reindex::position(sums.rank() - 1)}};
  by_position.shape.front() = 1;
  const Value unpadded = b.add(Conv{*window, conv.groups}, {padded.operand(0), sums.operand(1)});
  const Value rescaled = b.cast(unpadded, DType::kF32) * scaled.operand(1);
  return rescaled + b.add(by_position, {b.constant(tensor_of_doubles(DType::kF32, {cases, rows}, table))});
}

}  // namespace

Rules zero_point_padding_rules() { return {TEMPER_RULE(pad_in_epilogue)}; }

}  // namespace temper

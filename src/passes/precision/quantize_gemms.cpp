#include "passes/precision/quantization.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "ir/rebuild.h"
#include "passes/patterns.h"

namespace temper {
namespace {

constexpr DType kFp8 = DType::kF8E4M3FN;
/// FP8 saturates at this multiple of INT8's range. Its precision is relative, so the headroom costs nothing down to a
/// 1,800th of the calibrated range.
constexpr double kFp8Headroom = 16;

struct QuantizedWeights {
  Tensor values;
  Tensor scales;
  Tensor shifts;  ///< What to add to the GEMM, so that an average input gives what it gave in f32.
};

/// Stores the nearest value of the type to one that is in its range, and returns it.
float store_nearest(DType dtype, float value, std::uint8_t& to) {
  if (dtype == kFp8) return decode_float(kFp8, to = static_cast<std::uint8_t>(encode_float(kFp8, value)));
  const float nearest = std::nearbyint(value);
  to = static_cast<std::uint8_t>(static_cast<int>(nearest));
  return nearest;
}

QuantizedWeights quantize_weights(const Tensor& weights, int64_t groups, const InputQuantization& input, DType dtype) {
  const auto largest = static_cast<float>(highest_value(dtype));
  const int64_t rows = weights.shape().front();
  const int64_t channels = weights.shape().back();
  const int64_t depth = weights.element_count() / rows;
  Ints by_row(weights.rank(), 1);
  by_row.front() = rows;
  QuantizedWeights result{Tensor::empty(dtype, weights.shape()), Tensor::empty(DType::kF32, by_row),
                          Tensor::empty(DType::kF32, {rows})};
  const bool is_evened = !input.factors.empty();
  std::vector<float> evened(depth);
  for (int64_t row = 0; row < rows; ++row) {
    const float* from = weights.elements<float>().data() + row * depth;
    float peak = 0;
    for (int64_t k = 0; k < depth; ++k) {
      evened[k] = is_evened ? from[k] / input.factors[k] : from[k];
      peak = std::max(peak, std::abs(evened[k]));
    }
    // AVX2's fast instruction is exact if each even weight and the next add up to at most 128, and an engine may be
    // loaded anywhere. A sum of at most 127 steps is at most 128 once both parts are rounded.
    if (dtype == DType::kI8)
      for (int64_t k = 1; k < depth; k += 2) peak = std::max(peak, std::abs(evened[k - 1] + evened[k]));
    const float scale = std::isnormal(peak / largest) ? peak / largest : 1;
    const float* means = input.means.data() + row / (rows / groups) * channels;
    std::uint8_t* to = static_cast<std::uint8_t*>(result.values.data()) + row * depth;
    double shift = 0;
    for (int64_t tap = 0; tap < depth; tap += channels) {
      for (int64_t c = 0, k = tap; c < channels; ++c, ++k) {
        const float steps = store_nearest(dtype, std::clamp(evened[k] / scale, -largest, largest), to[k]);
        // An input that is centred has a mean of zero.
        shift += means[c] * (from[k] - (is_evened ? 0 : steps * scale));
      }
    }
    result.scales.elements<float>()[row] = scale;
    result.shifts.elements<float>()[row] = static_cast<float>(shift);
  }
  return result;
}

Value through_bytes(Builder& b, Value x, const InputQuantization& input, Quantization format) {
  const auto by_channel = [&](const std::vector<float>& values) {
    return b.constant(Tensor::copy_of(DType::kF32, {std::ssize(values)}, values.data()));
  };
  const bool is_integer = format == Quantization::kInt8;
  const double peak = input.scale * std::max<double>(input.zero_point, highest_value(DType::kU8) - input.zero_point);
  const Value zero_point = is_integer ? b.scalar(input.zero_point, DType::kU8) : b.scalar(0, kFp8);
  const Value scale = b.scalar(is_integer ? input.scale : peak * kFp8Headroom / highest_value(kFp8), DType::kF32);
  const Value bytes = input.factors.empty()
                          ? b.add(Quantize{}, {x, scale, zero_point})
                          : b.add(Quantize{}, {(x - by_channel(input.centres)) * (by_channel(input.factors) / scale),
                                               b.scalar(1, DType::kF32), zero_point});
  return b.add(Dequantize{}, {bytes, scale, zero_point});
}

}  // namespace

Graph quantize_gemms(const Graph& graph, const QuantizationPlan& plan, Quantization format, DType float_type) {
  const DType weight_type = format == Quantization::kInt8 ? DType::kI8 : kFp8;
  std::map<NodeId, const InputQuantization*> gemms;
  std::map<ValueId, const InputQuantization*> images;
  auto entry = plan.begin();
  for (const Node& node : graph.nodes) {
    if (!is_gemm(node.op)) continue;
    TEMPER_CHECK(entry != plan.end());
    if (const std::optional<InputQuantization>& input = *entry++) {
      gemms[id_of(graph, node)] = &*input;
      if (node.op.is<Conv>()) images.emplace(node.inputs[0], &*input);
    }
  }
  const std::vector<bool> is_byte_move = find_byte_moves(graph, plan);

  const auto quantize = [&](Builder& b, const Node& node, Values inputs) -> std::optional<Values> {
    // `quantize_early` gives it bytes on the grid that its own readers have.
    if (is_byte_move[id_of(graph, node)]) return std::nullopt;
    const auto gemm = gemms.find(id_of(graph, node));
    if (gemm == gemms.end()) {
      // A GEMM that was left out of the plan keeps its precision.
      for (int i = 0; i < count_of(inputs) && !is_gemm(node.op); ++i) {
        const auto image = images.find(node.inputs[i]);
        if (image != images.end()) inputs[i] = through_bytes(b, inputs[i], *image->second, format);
      }
      return b.add_node(node.op, inputs);
    }
    const auto* conv = node.op.as<Conv>();
    const QuantizedWeights weights =
        quantize_weights(*inputs[1].constant(), conv != nullptr ? conv->groups : 1, *gemm->second, weight_type);
    const Value w =
        b.add(Dequantize{}, {b.constant(weights.values), b.constant(weights.scales), b.scalar(0, weight_type)});
    const Value x = through_bytes(b, inputs[0], *gemm->second, format);
    const Value sums = b.add(node.op, {b.cast(x, float_type), b.cast(w, float_type)});
    return Values{b.cast(sums, DType::kF32) + b.constant(weights.shifts)};
  };
  return rebuild(graph, quantize, Folding::kOff);
}

}  // namespace temper

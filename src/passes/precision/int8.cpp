#include "passes/precision/int8.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "ir/rebuild.h"
#include "passes/patterns.h"

namespace temper {
namespace {

struct QuantizedWeights {
  Tensor values;
  Tensor scales;
  Tensor shifts;  ///< What to add to the product, so that an average input gives what it gave in f32.
};

QuantizedWeights quantize_weights(const Tensor& weights, int64_t groups, const InputQuantization& input) {
  constexpr float kLargest = 127;
  const int64_t rows = weights.shape().front();
  const int64_t channels = weights.shape().back();
  const int64_t depth = weights.element_count() / rows;
  Ints by_row(weights.rank(), 1);
  by_row.front() = rows;
  QuantizedWeights result{Tensor::empty(DType::kI8, weights.shape()), Tensor::empty(DType::kF32, by_row),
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
    const float scale = std::isnormal(peak / kLargest) ? peak / kLargest : 1;
    const float* means = input.means.data() + row / (rows / groups) * channels;
    std::int8_t* to = result.values.elements<std::int8_t>().data() + row * depth;
    double shift = 0;
    for (int64_t tap = 0; tap < depth; tap += channels) {
      for (int64_t c = 0, k = tap; c < channels; ++c, ++k) {
        const float steps = std::clamp(std::nearbyint(evened[k] / scale), -kLargest, kLargest);
        to[k] = static_cast<std::int8_t>(steps);
        // An input that is centred has a mean of zero.
        shift += means[c] * (from[k] - (is_evened ? 0 : steps * scale));
      }
    }
    result.scales.elements<float>()[row] = scale;
    result.shifts.elements<float>()[row] = static_cast<float>(shift);
  }
  return result;
}

Value through_bytes(Builder& b, Value x, const InputQuantization& input) {
  const auto by_channel = [&](const std::vector<float>& values) {
    return b.constant(Tensor::copy_of(DType::kF32, {std::ssize(values)}, values.data()));
  };
  const Value zero_point = b.scalar(input.zero_point, DType::kU8);
  const Value scale = b.scalar(input.scale, DType::kF32);
  const Value bytes = input.factors.empty()
                          ? b.add(Quantize{}, {x, scale, zero_point})
                          : b.add(Quantize{}, {(x - by_channel(input.centres)) * (by_channel(input.factors) / scale),
                                               b.scalar(1, DType::kF32), zero_point});
  return b.add(Dequantize{}, {bytes, scale, zero_point});
}

}  // namespace

Graph quantize_products(const Graph& graph, const Int8Plan& plan) {
  std::map<NodeId, const InputQuantization*> products;
  std::map<ValueId, const InputQuantization*> images;
  auto entry = plan.begin();
  for (const Node& node : graph.nodes) {
    if (!is_product(node.op)) continue;
    TEMPER_CHECK(entry != plan.end());
    if (const std::optional<InputQuantization>& input = *entry++) {
      products[id_of(graph, node)] = &*input;
      if (node.op.is<Conv>()) images.emplace(node.inputs[0], &*input);
    }
  }

  const auto quantize = [&](Builder& b, const Node& node, Values inputs) -> std::optional<Values> {
    const auto product = products.find(id_of(graph, node));
    if (product == products.end()) {
      // A product that was left out of the plan keeps its precision.
      for (int i = 0; i < count_of(inputs) && !is_product(node.op); ++i) {
        const auto image = images.find(node.inputs[i]);
        if (image != images.end()) inputs[i] = through_bytes(b, inputs[i], *image->second);
      }
      return b.add_node(node.op, inputs);
    }
    const auto* conv = node.op.as<Conv>();
    const QuantizedWeights weights =
        quantize_weights(*inputs[1].constant(), conv != nullptr ? conv->groups : 1, *product->second);
    const Value w =
        b.add(Dequantize{}, {b.constant(weights.values), b.constant(weights.scales), b.scalar(0, DType::kI8)});
    return Values{b.add(node.op, {through_bytes(b, inputs[0], *product->second), w}) + b.constant(weights.shifts)};
  };
  return rebuild(graph, quantize, Folding::kOff);
}

}  // namespace temper

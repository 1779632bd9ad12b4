#include "import/onnx/operators/experts.h"

#include <limits>

#include "import/layers/formulas.h"

namespace temper::onnx {
namespace {

/// A layer of the chosen experts: weights [tokens, k, out, in], and perhaps a bias [tokens, k, out].
struct ExpertLayer {
  Value weights;
  Value bias;

  /// `x` is [tokens, k or 1, in], and at least f32.
  Value apply(Builder& b, Value x) const {
    b.require_equal(x.dim(2), weights.dim(3), "an expert's input has {} features, but its weights take {}");
    const Value y = b.sum(b.unsqueeze(x, {2}) * b.cast(weights, x.dtype()), {3}, KeepDims::kNo);
    return bias ? y + b.cast(bias, x.dtype()) : y;
  }
};

/// Layer 0, 1 or 2, for the experts [tokens, k]. It has no weights if the node lacks it.
using ExpertLayerSource = std::function<ExpertLayer(int layer, Value experts)>;

/// The rows of an input whose first axis is the experts, or null if it is left out.
Value of_experts(Builder& b, const Call& node, int input, Value experts) {
  if (!node.has_input(input)) return {};
  require_rank(node.input(input), 2, 3, "a parameter of the experts");
  b.require_equal(node.input(input).dim(0), node.input(1).shape().back(), "there are {} experts, but {} are routed to");
  return b.take(node.input(input), experts, 0);
}

/// `linear` is the result of a third layer, if there is one.
Value activate_experts(Builder& b, const Call& node, Value x, Value linear) {
  const std::string_view kind = node.choice("activation_type", {"relu", "gelu", "silu", "identity", "swiglu"});
  const int64_t fusion = node.integer("swiglu_fusion", 0);
  const double alpha = node.real("activation_alpha", 1);
  const double beta = node.real("activation_beta", 0);
  const double limit = node.real("swiglu_limit", std::numeric_limits<double>::infinity());
  if (kind != "swiglu") {
    if (kind == "relu") x = relu(x);
    if (kind == "gelu") x = b.map(ScalarOp::kGeluTanh, {x});
    if (kind == "silu") x = x * b.sigmoid(x);
    return linear ? x * linear : x;
  }
  if (fusion < 0 || fusion > 2 || (fusion == 0) != static_cast<bool>(linear))
    fail(Code::kInvalidModel, "swiglu_fusion is {}, but must be 0 with a third layer, and otherwise 1 or 2", fusion);
  if (fusion != 0) {  // The gates and the linear parts alternate, or are halves.
    const Dim half = floor_div(x.dim(2), 2);
    b.require_equal(half * 2, x.dim(2), "SwiGLU needs {} features, but has {}");
    linear = fusion == 1 ? b.slice(x, 2, 1, half, 2) : b.slice(x, 2, half, half);
    x = b.slice(x, 2, 0, half, fusion == 1 ? 2 : 1);
  }
  const Value gate = b.min(x, limit);
  return gate * b.sigmoid(gate * alpha) * (b.clamp(linear, -limit, limit) + beta);
}

Value mix_experts(Builder& b, const Call& node, const ExpertLayerSource& layer) {
  if (node.flag("use_sparse_mixer")) fail(Code::kUnsupported, "use_sparse_mixer is not supported");
  const Value input = node.input(0);
  require_rank(input, 2, 3, "the input");
  require_rank(node.input(1), 2, "router_probs");
  const Value logits = b.at_least_f32(node.input(1));
  const Value x = b.unsqueeze(b.at_least_f32(merge_axes(input, 0, input.rank() - 1)), {1});
  b.require_equal(logits.dim(0), x.dim(0), "{} tokens are routed, but there are {}");
  const int64_t k = node.positive("k", 1);
  b.require_at_most(k, logits.dim(1), "k is {}, but there are only {} experts");

  const Ranking chosen = largest(logits, 1, k);
  const Value shares = node.flag("normalize_routing_weights")
                           ? b.add(Softmax{1}, {chosen.values})
                           : b.take_along(b.add(Softmax{1}, {logits}), chosen.positions, 1);
  const ExpertLayer up = layer(0, chosen.positions);
  const ExpertLayer down = layer(1, chosen.positions);
  const ExpertLayer third = layer(2, chosen.positions);
  if (!up.weights || !down.weights) fail(Code::kInvalidModel, "the experts need the weights of two layers");
  const Value y = down.apply(b, activate_experts(b, node, up.apply(b, x), third.weights ? third.apply(b, x) : Value()));
  b.require_equal(y.dim(2), x.dim(2), "the experts give {} features, but take {}");
  const Value mixed = b.sum(y * b.unsqueeze(b.cast(shares, y.dtype()), {2}), {1});
  return b.cast(b.reshape(mixed, input.shape()), input.dtype());
}

/// The fields of `bits` along the last of four axes, lowest bits first, as f32.
Value expert_fields(Builder& b, Value bytes, int64_t bits) {
  require_rank(bytes, 4, "the chosen experts' codes");
  const Value shifts = b.cast(b.arange(8 / bits) * b.dim(bits), DType::kU8);
  const Value shifted = b.map(ScalarOp::kShiftRight, b.unsqueeze(bytes, {4}), shifts);
  return merge_axes(b.cast(b.map(ScalarOp::kAnd, shifted, (1 << bits) - 1), DType::kF32), 3, 5);
}

}  // namespace

Value mixture_of_experts(Builder& b, const Call& node) {
  return mix_experts(b, node, [&](int layer, Value experts) {
    const Value weights = of_experts(b, node, 2 + 2 * layer, experts);
    if (weights) require_rank(weights, 4, "the chosen experts' weights");
    return ExpertLayer{weights, of_experts(b, node, 3 + 2 * layer, experts)};
  });
}

Value quantized_mixture_of_experts(Builder& b, const Call& node) {
  constexpr int kFirstZeroPoints = 11;
  const int64_t bits = node.integer("expert_weight_bits", 4);
  const int64_t block_size = node.integer("block_size", 0);
  if (node.word("quant_type", "int") != "int" || (bits != 2 && bits != 4 && bits != 8) ||
      node.integer("weights_prepacked", 0) > 0)
    fail(Code::kUnsupported, "only integer weights of 2, 4 or 8 bits, which are not prepacked, are supported");
  return mix_experts(b, node, [&](int layer, Value experts) -> ExpertLayer {
    const Value bytes = of_experts(b, node, 2 + 3 * layer, experts);
    const Value scales = of_experts(b, node, 3 + 3 * layer, experts);
    const Value zeros = of_experts(b, node, kFirstZeroPoints + layer, experts);
    if (!bytes || !scales) return {};
    const Value codes = expert_fields(b, bytes, bits);
    const bool has_blocks = scales.rank() == 4;
    if (has_blocks ? block_size < 1 : static_cast<bool>(zeros))
      fail(Code::kUnsupported, "scales by block need a block_size, and zero points need scales by block");
    const auto spread = [&](Value by_block) {
      b.require_at_most(ceil_div(codes.dim(3), block_size), by_block.dim(3), "there are {} blocks, but scales for {}");
      const auto at = Reindex::position;
      return b.add(Reindex{{by_block.dim(0), by_block.dim(1), by_block.dim(2), codes.dim(3)},
                           {at(0), at(1), at(2), floor_div(at(3), Dim(block_size))}},
                   {by_block});
    };
    const Value steps = zeros ? codes - spread(expert_fields(b, zeros, bits)) : codes - (1 << (bits - 1));
    return {steps * b.cast(has_blocks ? spread(scales) : b.unsqueeze(scales, {3}), DType::kF32),
            of_experts(b, node, 4 + 3 * layer, experts)};
  });
}

}  // namespace temper::onnx

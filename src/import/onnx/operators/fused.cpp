// The layers that ONNX Runtime's optimiser fuses, taken apart again: our own passes choose what to fuse.
#include "import/onnx/operators.h"
#include "import/onnx/operators/activations.h"
#include "import/onnx/operators/convolutions.h"
#include "import/onnx/operators/experts.h"
#include "import/onnx/operators/matrices.h"
#include "import/onnx/operators/normalization.h"
#include "ir/checks.h"

namespace temper::onnx {
namespace {

template <ScalarOp kGelu>
Value gelu(Builder& b, const Call& node) {
  return b.map(kGelu, {node.plus_input(node.input(0), 1)});
}

Value quick_gelu(Builder& b, const Call& node) {
  return node.input(0) * b.sigmoid(node.input(0) * node.real("alpha", 1.702));
}

Value gated_gelu(Builder& b, const Call& node) {
  const Value x = node.input(0) + node.input(1);
  const Values halves = split_by_sizes(b, x, 2, Shape(2, floor_div(x.dim(2), 2)));
  return halves[0] * b.map(ScalarOp::kGelu, {halves[1]});
}

double fused_epsilon(const Call& node) { return node.real("epsilon", 1e-12); }

Values skip_layer_norm(Builder& b, const Call& node) {
  const Value sum = node.plus_input(node.input(0), 4) + node.input(1);
  const Value normal = b.add(LayerNorm{{sum.rank() - 1}, fused_epsilon(node)}, {sum});
  return {scale_and_shift(b, normal, node.input(2), node.optional_input(3)), {}, {}, sum};
}

Values skip_rms_norm(Builder& b, const Call& node) {
  const Value sum = node.plus_input(node.input(0), 3) + node.input(1);
  return {
      scale_and_shift(b, b.add(RmsNorm{{sum.rank() - 1}, fused_epsilon(node)}, {sum}), node.input(2), {}), {}, {}, sum};
}

/// `real(x, index)` gives the values that `x`, which is from that input, stands for.
Values embed(Builder& b, const Call& node, Value positions, const std::function<Value(Value, int)>& real) {
  const Value tokens = node.input(0);
  require_rank(tokens, 2, "input_ids");
  if (!positions)
    b.require_at_most(tokens.dim(1), node.input(3).dim(0), "there are {} tokens, but embeddings for {} positions");
  const auto rows = [&](int table, Value indices) {
    return real(checked_take(b, node.input(table), indices, 0), table);
  };
  Value sum = rows(2, tokens) + rows(3, positions ? positions : b.arange(tokens.dim(1)));
  if (node.has_input(1)) sum = sum + rows(4, node.input(1));
  const Value lengths = node.has_input(7) ? b.sum(b.cast(b.equal(node.input(7), 1), DType::kI32), {1}, KeepDims::kNo)
                                          : b.full({tokens.dim(0)}, 0, DType::kI32);
  const Value normal = b.add(LayerNorm{{2}, fused_epsilon(node)}, {sum});
  return {scale_and_shift(b, normal, real(node.input(5), 5), real(node.input(6), 6)), lengths, sum};
}

Values embed_layer_norm(Builder& b, const Call& node) {
  return embed(b, node, node.optional_input(8), [](Value x, int) { return x; });
}

Values quantized_embed_layer_norm(Builder& b, const Call& node) {
  return embed(b, node, {}, [&](Value x, int index) {
    return b.add(Dequantize{}, {x, as_scalar(node.input(index + 6)), as_scalar(node.input(index + 11))});
  });
}

Value fused_convolution(Builder& b, const Call& node) {
  const Value sum = node.plus_input(convolve(b, node, node.input(0), node.input(1), node.optional_input(2)), 3);
  if (node.word("activation", "").empty()) return sum;
  Activation activation = Activation::named(node.word("activation"));
  const Reals given = node.reals("activation_params");
  for (int i = 0; i < std::min(count_of(given), activation.parameter_count); ++i) activation.parameters[i] = given[i];
  return activation(b, sum);
}

Value fused_gemm(Builder& b, const Call& node) {
  if (node.word("activation", "") == "Selu") return selu_of(gemm(b, node), node, "activation_");
  Activation activation = Activation::named(node.word("activation", "Affine"));
  activation.parameters = {node.real("activation_alpha", activation.parameters[0]),
                           node.real("activation_beta", activation.parameters[1])};
  return activation(b, gemm(b, node));
}

Value fused_matmul(Builder& b, const Call& node) {
  const auto operand = [&](int index, std::string_view batch_flag, std::string_view flag) {
    Value x = node.input(index);
    if (node.flag(batch_flag)) x = b.move_axis(x, 0, x.rank() - 2);
    return node.flag(flag) && x.rank() > 1 ? swap_last_axes(x) : x;
  };
  return scaled(b.matmul(operand(0, "transBatchA", "transA"), operand(1, "transBatchB", "transB")),
                node.real("alpha", 1));
}

Value channels_last_convolution(Builder& b, const Call& node) {
  return b.to_channels_last(convolve(b, node, b.to_channels_first(node.input(0)), b.to_channels_first(node.input(1)),
                                     node.optional_input(2)));
}

Value bias_and_skip(Builder& /*b*/, const Call& node) { return node.input(0) + node.input(1) + node.input(2); }

Values skip_group_norm(Builder& b, const Call& node) {
  const bool is_channels_last = node.flag("channels_last", true);
  const auto channels_last = [&](Value x) { return is_channels_last ? x : b.to_channels_last(x); };
  const auto restored = [&](Value x) { return is_channels_last ? x : b.to_channels_first(x); };
  require_rank(node.input(0), 4, "the input");
  Value sum = node.plus_input(channels_last(node.input(0)), 4);
  if (const Value skip = node.optional_input(3)) {
    sum = sum + (skip.rank() == 2 ? b.unsqueeze(skip, {1, 2}) : channels_last(skip));
  }
  const int64_t groups = node.positive("groups");
  const Value grouped = b.reshape(sum, {sum.dim(0), sum.dim(1) * sum.dim(2), groups, floor_div(sum.dim(3), groups)});
  const Value normal = b.reshape(b.add(LayerNorm{{1, 3}, node.real("epsilon", 1e-5F)}, {grouped}), sum.shape());
  const Value y = scale_and_shift(b, normal, node.input(1), node.input(2));
  return {restored(b.cast(node.flag("activation") ? y * b.sigmoid(y) : y, sum.dtype())), restored(sum)};
}

}  // namespace

Operators fused_operators() {
  constexpr std::string_view kNoStatistics = "Not the outputs that are for training.";
  return {
      {"BiasAdd", bias_and_skip},
      {"BiasGelu", gelu<ScalarOp::kGelu>},
      {"BiasSplitGelu", gated_gelu},
      {"EmbedLayerNormalization", embed_layer_norm},
      {"FastGelu", gelu<ScalarOp::kGeluTanh>},
      {"FusedConv", fused_convolution},
      {"FusedGemm", fused_gemm},
      {"FusedMatMul", fused_matmul},
      {"Gelu", gelu<ScalarOp::kGelu>},
      {"GroupNorm", skip_group_norm},
      {"MoE", mixture_of_experts, "Not `use_sparse_mixer`."},
      {"NhwcConv", channels_last_convolution},
      {"QEmbedLayerNormalization", quantized_embed_layer_norm},
      {"QuickGelu", quick_gelu},
      {"SkipGroupNorm", skip_group_norm},
      {"SkipLayerNormalization", skip_layer_norm, kNoStatistics},
      {"SkipSimplifiedLayerNormalization", skip_rms_norm, kNoStatistics},
      {"TransposeMatMul", fused_matmul},
  };
}

}  // namespace temper::onnx

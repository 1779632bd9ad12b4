// The layers that ONNX Runtime's optimiser fuses, taken apart again: our own passes choose what to fuse.
#include "import/onnx/operators.h"
#include "import/onnx/operators/activations.h"
#include "import/onnx/operators/convolutions.h"
#include "import/onnx/operators/matrices.h"
#include "import/onnx/operators/normalization.h"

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

double epsilon(const Call& node) { return node.real("epsilon", 1e-12); }

Values skip_layer_norm(Builder& b, const Call& node) {
  const Value sum = node.plus_input(node.input(0), 4) + node.input(1);
  const Value normal = b.add(LayerNorm{{sum.rank() - 1}, epsilon(node)}, {sum});
  return {scale_and_shift(b, normal, node.input(2), node.optional_input(3)), {}, {}, sum};
}

Values skip_rms_norm(Builder& b, const Call& node) {
  const Value sum = node.plus_input(node.input(0), 3) + node.input(1);
  return {scale_and_shift(b, b.add(RmsNorm{{sum.rank() - 1}, epsilon(node)}, {sum}), node.input(2), {}), {}, {}, sum};
}

Values embed_layer_norm(Builder& b, const Call& node) {
  const Value tokens = node.input(0);
  require_rank(tokens, 2, "input_ids");
  if (!node.has_input(8))
    b.require_at_most(tokens.dim(1), node.input(3).dim(0), "there are {} tokens, but embeddings for {} positions");
  Value sum = b.take(node.input(2), tokens, 0) +
              b.take(node.input(3), node.has_input(8) ? node.input(8) : b.arange(tokens.dim(1)), 0);
  if (node.has_input(1)) sum = sum + b.take(node.input(4), node.input(1), 0);
  const Value lengths = node.has_input(7) ? b.sum(b.cast(b.equal(node.input(7), 1), DType::kI32), {1}, KeepDims::kNo)
                                          : b.full({tokens.dim(0)}, 0, DType::kI32);
  return {scale_and_shift(b, b.add(LayerNorm{{2}, epsilon(node)}, {sum}), node.input(5), node.input(6)), lengths, sum};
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

}  // namespace

Operators fused_operators() {
  constexpr std::string_view kNoStatistics = "Not the outputs that are for training.";
  return {
      {"BiasGelu", gelu<ScalarOp::kGelu>},
      {"BiasSplitGelu", gated_gelu},
      {"EmbedLayerNormalization", embed_layer_norm},
      {"FastGelu", gelu<ScalarOp::kGeluTanh>},
      {"FusedConv", fused_convolution},
      {"FusedGemm", fused_gemm},
      {"FusedMatMul", fused_matmul},
      {"Gelu", gelu<ScalarOp::kGelu>},
      {"QuickGelu", quick_gelu},
      {"SkipLayerNormalization", skip_layer_norm, kNoStatistics},
      {"SkipSimplifiedLayerNormalization", skip_rms_norm, kNoStatistics},
  };
}

}  // namespace temper::onnx

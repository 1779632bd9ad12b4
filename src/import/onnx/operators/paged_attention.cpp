// The operators of the domain `temper`: what ONNX cannot say.
#include "ir/ops/paged_attention.h"

#include <cmath>

#include "import/onnx/operators.h"
#include "ir/ops/choose_tokens.h"

namespace temper::onnx {
namespace {

Value attention_with_paged_cache(Builder& b, const Call& node) {
  if (b.depth() > 0) fail(Code::kUnsupported, "attention with a paged KV cache cannot be inside a branch or a loop");
  Values inputs = {node.input(0), node.input(1), node.input(2)};
  if (node.has_input(3)) inputs.push_back(node.input(3));
  const int64_t head_size = inputs[0].rank() > 0 ? inputs[0].shape().back().constant().value_or(1) : 1;
  const CausalScores scores{.scale = node.real("scale", 1 / std::sqrt(static_cast<double>(head_size))),
                            .soft_cap = node.real("softcap", 0),
                            .window = node.integer("window", 0)};
  return b.add(SequenceAttention{scores}, inputs);
}

Value sample_from_logits(Builder& b, const Call& node) {
  return b.add(ChooseTokens{}, {node.input(0), node.input(1), node.input(2), node.input(3), node.input(4)});
}

}  // namespace

Operators paged_attention_operators() {
  return {{"ChooseTokens", sample_from_logits}, {"PagedAttention", attention_with_paged_cache}};
}

}  // namespace temper::onnx

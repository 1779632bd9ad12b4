#include "import/layers/formulas.h"
#include "import/onnx/operators.h"
#include "ir/checks.h"

namespace temper::onnx {
namespace {

Value negative_log_likelihood(Builder& b, const Call& node, Value log_probabilities) {
  const Value x = b.at_least_f32(log_probabilities);
  const Value targets = as_i64(node.input(1));
  require_rank(targets, 1, INT32_MAX, "the tensor of targets");
  require_rank(x, targets.rank() + 1, "the input");
  const Value is_ignored = node.has("ignore_index") ? b.equal(targets, b.dim(node.integer("ignore_index"))) : Value();
  const Value classes = checked_index(b, is_ignored ? b.select(is_ignored, 0, targets) : targets, x.dim(1));
  Value weights =
      node.has_input(2) ? b.take(b.at_least_f32(node.input(2)), classes, 0) : b.full(targets.shape(), 1, x.dtype());
  Value losses = -b.squeeze(b.take_along(x, b.unsqueeze(classes, {1}), 1), {1}) * weights;
  if (is_ignored) {
    weights = b.select(is_ignored, 0, weights);
    losses = b.select(is_ignored, 0, losses);
  }
  const std::string_view reduction = node.choice("reduction", {"mean", "sum", "none"});
  const auto total = [&](Value each) { return b.sum(each, axis_range(0, each.rank()), KeepDims::kNo); };
  if (reduction != "none") losses = reduction == "sum" ? total(losses) : total(losses) / total(weights);
  return b.cast(losses, node.input(0).dtype());
}

Value likelihood_loss(Builder& b, const Call& node) { return negative_log_likelihood(b, node, node.input(0)); }

Values cross_entropy_loss(Builder& b, const Call& node) {
  const Value log_probabilities = log_softmax(b.at_least_f32(node.input(0)), 1);
  return {negative_log_likelihood(b, node, log_probabilities), b.cast(log_probabilities, node.input(0).dtype())};
}

}  // namespace

Operators loss_operators() {
  return {{"NegativeLogLikelihoodLoss", likelihood_loss}, {"SoftmaxCrossEntropyLoss", cross_entropy_loss}};
}

}  // namespace temper::onnx

// A random number is a hash of the node's seed, the number of its earlier runs and the element's position.
#include <bit>
#include <numbers>

#include "import/onnx/operators.h"
#include "ir/ops/run_count.h"
#include "support/hash.h"
#include "support/tensors.h"

namespace temper::onnx {
namespace {

/// f32 values strictly between 0 and 1. Each `stream` is independent of the others.
Value uniform(Builder& b, const Call& node, const Shape& shape, int stream = 0) {
  const auto bits = [&](std::uint64_t value) {
    return b.constant(tensor_of_ints(DType::kU64, {}, {std::bit_cast<int64_t>(value)}));
  };
  const auto fold = [&](Value x, int shift) {
    return b.map(ScalarOp::kXor, x, b.map(ScalarOp::kShiftRight, x, shift));
  };
  // SplitMix64's number at that position.
  const auto draw = [&](Value seed, Value position) {
    Value state = b.cast(position, DType::kU64) * bits(0x9e3779b97f4a7c15) + seed;
    state = fold(state, 30) * bits(0xbf58476d1ce4e5b9);
    return fold(fold(state, 27) * bits(0x94d049bb133111eb), 31);
  };
  const Value node_seed = bits(hash_text(text("{} {} {}", node.real("seed", 0), node.serial_number(), stream)));
  const Value numbers = draw(draw(node_seed, b.add(RunCount{}, {})), b.arange(element_count(shape)));
  return b.reshape((b.cast(b.map(ScalarOp::kShiftRight, numbers, 41), DType::kF32) + 0.5) / (1 << 23), shape);
}

TensorType requested_type(const Call& node) {
  if (node.op().ends_with("Like")) return {node.dtype("dtype", node.input(0).dtype()), node.input(0).shape()};
  return {node.dtype("dtype", DType::kF32), to_shape(node.ints("shape"))};
}

Value random_uniform(Builder& b, const Call& node) {
  const TensorType type = requested_type(node);
  const double low = node.real("low", 0);
  return b.cast(uniform(b, node, type.shape) * (node.real("high", 1) - low) + low, type.dtype);
}

// The Box-Muller transform.
Value random_normal(Builder& b, const Call& node) {
  const TensorType type = requested_type(node);
  const Value radius = b.sqrt(b.log(uniform(b, node, type.shape, 0)) * -2);
  const Value normal = radius * b.map(ScalarOp::kCos, {uniform(b, node, type.shape, 1) * (2 * std::numbers::pi)});
  return b.cast(normal * node.real("scale", 1) + node.real("mean", 0), type.dtype);
}

Value bernoulli(Builder& b, const Call& node) {
  const Value chance = node.input(0);
  return b.cast(b.less(uniform(b, node, chance.shape()), b.cast(chance, DType::kF32)),
                node.dtype("dtype", chance.dtype()));
}

Value multinomial(Builder& b, const Call& node) {
  const Value logits = b.cast(node.input(0), DType::kF32);
  require_rank(logits, 2, "the input");
  const Value cumulative = b.add(Scan{Combine::kSum, 1}, {b.add(Softmax{1}, {logits})});
  const Value draws = uniform(b, node, {logits.dim(0), node.positive("sample_size", 1)});
  const Value classes = count_at_most(b, b.unsqueeze(cumulative, {1}), draws);
  return b.cast(b.min(classes, b.dim(logits.dim(1) - 1)), node.dtype("dtype", DType::kI32));
}

Values dropout(Builder& b, const Call& node) {
  const Value x = node.input(0);
  if (!node.has_input(2) || node.input(2).scalar() == 0.0)
    return {x, b.full(x.shape(), 1, node.opset() < 10 ? x.dtype() : DType::kBool)};
  const Value given = node.has_input(1) ? b.cast(as_scalar(node.input(1)), DType::kF32) : b.scalar(0.5, DType::kF32);
  const Value ratio = b.select(as_scalar(node.input(2)), given, 0);
  const Value is_kept = b.less_equal(ratio, uniform(b, node, x.shape()));
  return {b.select(is_kept, x * b.cast(1 / (1 - ratio), x.dtype()), 0), is_kept};
}

}  // namespace

Operators random_operators() {
  return {
      {"Bernoulli", bernoulli},
      {"Dropout", dropout},
      {"Multinomial", multinomial},
      {"RandomNormal", random_normal},
      {"RandomNormalLike", random_normal},
      {"RandomUniform", random_uniform},
      {"RandomUniformLike", random_uniform},
  };
}

}  // namespace temper::onnx

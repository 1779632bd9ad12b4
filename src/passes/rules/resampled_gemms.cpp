// A pointwise layer mixes channels and a resize mixes pixels, so either can come first. The heads of segmentation
// networks and the necks of detectors enlarge their images first, which multiplies the layer's work.
#include <algorithm>
#include <map>
#include <utility>

#include "passes/patterns.h"
#include "passes/rules/rules.h"
#include "passes/weights.h"

namespace temper {
namespace {

bool ignores_channel(Value value) { return value.rank() == 0 || value.shape().back() == 1; }

/// Whether each channel of `value` is a linear function of the same channel of its first operand, and all the same one.
bool mixes_only_pixels(Value value) {
  if (value.producer() == nullptr || value.producer()->inputs.empty()) return false;
  const Values operands = operands_of(value);
  const int last = value.rank() - 1;
  if (operands[0].rank() != value.rank() || operands[0].dim(last) != value.dim(last)) return false;
  if (const auto* reindex = value.produced_by<Reindex>()) {
    const auto has_channel = [&](const Dim& at) { return at.depends_on(Reindex::position(last).as_symbol()->name); };
    return operands.size() == 1 && reindex->index.back() == Reindex::position(last) &&
           std::ranges::count_if(reindex->index, has_channel) == 1;
  }
  const auto* gather = value.produced_by<Gather>();
  const bool keeps_channels = gather != nullptr
                                  ? gather->from.back() == last && std::ranges::count(gather->from, last) == 1
                                  : is_map(value, ScalarOp::kMul);
  return keeps_channels && std::all_of(operands.begin() + 1, operands.end(), ignores_channel);
}

/// What `value` is resampled from, which may be itself.
Value source_of(Value value, int sums_left = 6) {
  while (mixes_only_pixels(value)) value = value.operand(0);
  if (sums_left == 0 || !is_map(value, ScalarOp::kAdd)) return value;
  const Value source = source_of(value.operand(0), sums_left - 1);
  const bool is_blend = source.producer() != value.producer() && source.rank() == value.rank() &&
                        source.shape().back() == value.shape().back() &&
                        source == source_of(value.operand(1), sums_left - 1);
  return is_blend ? source : value;
}

bool is_enlarged(Value value) {
  return provably(less_equal(2 * element_count(source_of(value).shape()), element_count(value.shape())));
}

/// `value`, with other channels: `done` starts with its source and what takes the place of that.
Value resampled_alike(Builder& b, Value value, std::map<ValueId, Value>& done) {
  if (const auto found = done.find(value.id()); found != done.end()) return found->second;
  Values operands = operands_of(value);
  for (int i = 0; i < (is_map(value, ScalarOp::kAdd) ? 2 : 1); ++i) operands[i] = resampled_alike(b, operands[i], done);
  const Op op = value.producer()->op.with_fields([&](std::string_view name, FieldRef field) {
    if (name == "shape") std::get<Shape*>(field)->back() = operands[0].shape().back();
  });
  return done[value.id()] = b.add(op, operands);
}

/// The weights of a linear layer or of a 1x1 convolution, as f32 [n, k].
std::optional<Tensor> pointwise_weights(const Op& op, Value weights) {
  const Tensor* tensor = weights.constant();
  if (tensor == nullptr || tensor->dtype() != DType::kF32 || tensor->element_count() == 0) return std::nullopt;
  const Ints matrix = {tensor->shape().front(), tensor->shape().back()};
  const auto* conv = op.as<Conv>();
  const bool is_pointwise = conv != nullptr ? conv->groups == 1 && op == Op(Conv{Window::plain(conv->window.rank())})
                                            : op.is<MatMul>() && tensor->rank() == 2;
  if (!is_pointwise || checked_product(matrix) != tensor->element_count()) return std::nullopt;
  return tensor->reshaped(matrix);
}

/// Of f32 [m, k] and [k, n].
Tensor matrix_product(const Tensor& left, const Tensor& right) {
  const int64_t k = right.shape()[0];
  const int64_t n = right.shape()[1];
  Tensor result = Tensor::empty(DType::kF32, {left.shape()[0], n});
  std::vector<double> sums(n);
  for (int64_t row = 0; row < left.shape()[0]; ++row) {
    std::ranges::fill(sums, 0);
    for (int64_t i = 0; i < k; ++i) {
      const double factor = left.elements<float>()[row * k + i];
      const float* line = right.elements<float>().data() + i * n;
      for (int64_t column = 0; column < n; ++column) sums[column] += factor * line[column];
    }
    std::ranges::copy(sums, result.elements<float>().data() + row * n);
  }
  return result;
}

Tensor columns_of(const Tensor& matrix, int64_t first, int64_t count) {
  Tensor result = Tensor::empty(DType::kF32, {matrix.shape()[0], count});
  for (int64_t row = 0; row < matrix.shape()[0]; ++row)
    std::copy_n(&matrix.elements<float>()[row * matrix.shape()[1] + first], count,
                &result.elements<float>()[row * count]);
  return result;
}

/// `matmul(x, weights)`. If `x` is itself a linear layer that widens its input, the two become one.
Value through_layer(Builder& b, Value x, const Tensor& weights) {
  constexpr double kLargestMerged = 1 << 8;
  constexpr int64_t kMostProducts = int64_t{1} << 31;
  const Value sum = x.produced_by<Reshape>() != nullptr ? x.operand(0) : x;
  const bool has_bias = is_map(sum, ScalarOp::kAdd) && is_channel_constant(sum.operand(1)) && sum.operand(1).rank() > 0;
  const Value layer = has_bias ? sum.operand(0) : sum;
  const std::optional<Tensor> first = layer.producer() != nullptr && is_gemm(layer.producer()->op)
                                          ? pointwise_weights(layer.producer()->op, layer.operand(1))
                                          : std::nullopt;
  const int64_t k = weights.shape()[1];
  if (first && first->shape()[0] == k && first->shape()[1] < k && layer.shape() == sum.shape() &&
      (!has_bias || sum.operand(1).shape().back() == k) &&
      first->element_count() * weights.shape()[0] <= kMostProducts) {
    const Tensor merged = matrix_product(weights, *first);
    if (is_all_finite(merged) && largest_magnitude(merged) <= kLargestMerged) {
      Shape shape = x.shape();
      shape.back() = first->shape()[1];
      const Value y = b.add(MatMul{}, {b.reshape(layer.operand(0), shape), b.constant(merged)});
      if (!has_bias) return y;
      const Tensor bias = matrix_product(weights, sum.operand(1).constant()->reshaped({k, 1}));
      return y + b.constant(bias.reshaped({weights.shape()[0]}));
    }
  }
  return b.add(MatMul{}, {x, b.constant(weights)});
}

constexpr std::string_view kEnlargingRule = "multiply_before_enlarging";
enum class Resizes : bool { kAny, kInterpolating };

// gemm(concat(resize(x), y), w) -> resize(gemm(x, some of w)) + gemm(y, the rest of w)
template <Resizes kResizes>
std::optional<Value> multiply_before_enlarging(Builder& b, const Site& site) {
  constexpr int64_t kFewestChannels = 32;
  if (!is_gemm(site.op) || site.input(0).producer() == nullptr || !site.is_used_once(site.input(0)))
    return std::nullopt;
  const Value x = site.input(0);
  const std::optional<Tensor> weights = pointwise_weights(site.op, site.input(1));
  if (!weights) return std::nullopt;
  const auto* concat = x.produced_by<Concat>();
  const Values parts = concat != nullptr && concat->axis == x.rank() - 1 ? operands_of(x) : Values{x};
  const auto channels_of = [](Value part) { return part.shape().back().constant().value_or(0); };
  // The resize then handles the layer's channels in place of the part's.
  const auto gains = [&](Value part) {
    return channels_of(part) >= std::max(kFewestChannels, weights->shape()[0] / 2) && is_enlarged(part);
  };
  if (std::ranges::count(parts, 0, channels_of) > 0 || std::ranges::none_of(parts, gains) ||
      count_of(parts) - std::ranges::count_if(parts, gains) > 1)
    return std::nullopt;

  // The other part goes last if the rest can join its epilogue as plain loads, and else first, which leaves them to a
  // loop.
  const bool is_nearest =
      std::ranges::all_of(parts, [&](Value part) { return !gains(part) || part.produced_by<Reindex>(); });
  if (is_nearest && kResizes == Resizes::kInterpolating) return std::nullopt;
  Value sum;
  for (const bool is_first_turn : {true, false}) {
    int64_t start = 0;
    for (const Value part : parts) {
      const int64_t first = std::exchange(start, start + channels_of(part));
      if ((gains(part) == is_nearest) != is_first_turn) continue;
      const Value source = gains(part) ? source_of(part) : part;
      std::map<ValueId, Value> done = {
          {source.id(), through_layer(b, source, columns_of(*weights, first, channels_of(part)))}};
      const Value term = resampled_alike(b, part, done);
      sum = sum ? sum + term : term;
    }
  }
  return sum;
}

}  // namespace

Rules resampled_gemm_rules() { return {make_rule(kEnlargingRule, multiply_before_enlarging<Resizes::kAny>)}; }

Rules interpolated_gemm_rules() {
  return {make_rule(kEnlargingRule, multiply_before_enlarging<Resizes::kInterpolating>)};
}

}  // namespace temper

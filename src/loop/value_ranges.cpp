#include "loop/value_ranges.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <optional>

#include "ir/ops.h"
#include "loop/views.h"
#include "support/parallel.h"
#include "support/tensors.h"

namespace temper::loop {
namespace {

/// Twice the rounding error of bf16, which also covers the approximate functions of a GPU.
constexpr double kRoundingMargin = 1.0 / 128;
/// A larger constant is not read for its extremes. Biases and a norm's scales are smaller.
constexpr int64_t kMostScannedElements = 1 << 16;

ValueRange symmetric(double magnitude) {
  return std::isnan(magnitude) ? ValueRange{} : ValueRange{-magnitude, magnitude};
}

ValueRange hull(ValueRange a, ValueRange b) { return {std::min(a.low, b.low), std::max(a.high, b.high)}; }

ValueRange negated(ValueRange x) { return {-x.high, -x.low}; }

ValueRange sum_range(ValueRange a, ValueRange b) { return {a.low + b.low, a.high + b.high}; }

ValueRange product_range(ValueRange a, ValueRange b) {
  if (!std::isfinite(a.magnitude()) || !std::isfinite(b.magnitude())) return {};
  const auto [low, high] = std::minmax({a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high});
  return {low, high};
}

/// Of a result as it is computed. The margin is that of the operands, since their errors need not cancel.
ValueRange with_rounding(ValueRange exact, double operand_magnitude) {
  const double margin = kRoundingMargin * operand_magnitude;
  return std::isfinite(margin) ? ValueRange{exact.low - margin, exact.high + margin} : ValueRange{};
}

ValueRange with_rounding(ValueRange exact) {
  const auto up = [](double bound) { return bound * (bound > 0 ? 1 + kRoundingMargin : 1 - kRoundingMargin); };
  return {-up(-exact.low), up(exact.high)};
}

ValueRange range_of_constant(const Tensor& constant) {
  if (constant.element_count() == 0 || constant.element_count() > kMostScannedElements) return {};
  ValueRange range{INFINITY, -INFINITY};
  for (const double value : to_doubles(constant)) {
    if (std::isnan(value)) return {};
    range = hull(range, {value, value});
  }
  return range;
}

/// An upper bound on the largest L1 norm of a row of f16 weights. It works on the bits of pairs, so that it vectorises.
double largest_row_norm(std::span<const std::uint16_t> bits, int64_t row_length) {
  constexpr int64_t kLanes = 8;
  constexpr int64_t kLongestRun = 4096;                      // Whose sums in f32 err by far less than the margin.
  constexpr std::uint32_t kExponentBias = (127 - 15) << 23;  // This rounds subnormal numbers up.
  const auto magnitude = [](std::uint32_t shifted) {
    return std::bit_cast<float>((shifted & 0x0fffe000) + kExponentBias);
  };
  std::array<std::uint32_t, kLanes> carries{};  // Only an exponent of all ones carries into the sign.
  const auto add_pair = [&](int64_t lane, std::uint32_t pair, float& sum) {
    carries[lane] |= (pair & 0x7c007c00) + 0x04000400;
    sum += magnitude(pair << 13) + magnitude(pair >> 3);
  };
  double largest = 0;
  for (int64_t at = 0; at < std::ssize(bits);) {
    const int64_t row_end = at + row_length;
    double norm = 0;
    while (at + 2 * kLanes <= row_end) {
      std::array<float, kLanes> sums{};
      for (const int64_t end = std::min(row_end, at + kLongestRun); at + 2 * kLanes <= end; at += 2 * kLanes) {
        std::array<std::uint32_t, kLanes> pairs;
        std::memcpy(pairs.data(), &bits[at], sizeof(pairs));
        for (int64_t lane = 0; lane < kLanes; ++lane) add_pair(lane, pairs[lane], sums[lane]);
      }
      for (const float sum : sums) norm += sum;
    }
    float rest = 0;
    for (; at < row_end; ++at) add_pair(0, bits[at], rest);
    largest = std::max(largest, norm + rest);
  }
  return std::ranges::any_of(carries, [](std::uint32_t each) { return (each & 0x80008000) != 0; }) ? INFINITY : largest;
}

double largest_row_norm(const Tensor& weights, int64_t row_length) {
  constexpr int64_t kWeightsInJob = 1 << 22;
  const std::span<const std::uint16_t> bits = weights.elements<const std::uint16_t>();
  if (std::ssize(bits) <= kWeightsInJob) return largest_row_norm(bits, row_length);
  const int64_t job_length = round_up(kWeightsInJob, row_length);
  std::vector<double> norms(ceil_div(std::ssize(bits), job_length));
  run_jobs(count_of(norms), available_cores(), [&](int job) {
    const int64_t first = job * job_length;
    norms[job] = largest_row_norm(bits.subspan(first, std::min(job_length, std::ssize(bits) - first)), row_length);
  });
  return std::ranges::max(norms);
}

class RangeFinder {
 public:
  explicit RangeFinder(const Graph& graph) : graph_(graph) {
    ranges_.reserve(graph.values.size());
    for (const ValueInfo& value : graph.values) {
      const DType dtype = value.type.dtype;
      ranges_.push_back(is_integer(dtype)       ? ValueRange{lowest_value(dtype), highest_value(dtype)}
                        : dtype == DType::kBool ? ValueRange{0, 1}
                                                : ValueRange{});
    }
  }

  std::vector<ValueRange> run() && {
    for (const Node& node : graph_.nodes) {
      if (node.outputs.size() != 1) continue;
      const DType dtype = graph_.type(node.outputs[0]).dtype;
      if (!is_float(dtype) || bit_width(dtype) < 16) continue;
      // Beyond its type's range a value may have been rounded to infinity.
      const ValueRange range = range_of(node);
      if (range.low >= lowest_value(dtype)) ranges_[node.outputs[0]].low = range.low;
      if (range.high <= highest_value(dtype)) ranges_[node.outputs[0]].high = range.high;
    }
    return std::move(ranges_);
  }

 private:
  ValueRange operand(const Node& node, int index) const { return ranges_[node.inputs[index]]; }

  ValueRange range_of(const Node& node) const {
    if (const Tensor* constant = graph_.constant(node.outputs[0])) return range_of_constant(*constant);
    if (const auto* map = node.op.as<Map>()) return range_of_map(map->op, node);
    if (const auto* reduce = node.op.as<Reduce>()) return range_of_reduction(*reduce, node);
    if (node.op.is<MatMul>() || node.op.is<Conv>() || node.op.is<ConvTranspose>()) return range_of_gemm(node);
    // Attention averages its values, and a row that is all hidden gives zeros.
    if (node.op.is<Attention>()) return with_rounding(symmetric(operand(node, 2).magnitude()));
    if (node.op.is<Gather>()) return hull(operand(node, 0), {0, 0});
    if (!is_movement(node) && !node.op.is<Concat>() && !node.op.is<Reindex>()) return {};
    ValueRange range = operand(node, 0);
    for (const ValueId input : node.inputs) range = hull(range, ranges_[input]);
    return range;
  }

  ValueRange range_of_map(ScalarOp op, const Node& node) const {
    using enum ScalarOp;
    const ValueRange x = operand(node, 0);
    const ValueRange y = operand(node, count_of(node.inputs) - 1);
    switch (op) {
      case kCast:
        return with_rounding(x);
      case kNeg:
        return negated(x);
      case kAbs:
        return {0, x.magnitude()};
      case kMax:
        return {std::max(x.low, y.low), std::max(x.high, y.high)};
      case kMin:
        return {std::min(x.low, y.low), std::min(x.high, y.high)};
      case kSelect:
        return hull(operand(node, 1), y);
      case kSigmoid:
      case kTanh:
      case kErf:
      case kSin:
      case kCos:
        return with_rounding(symmetric(1));
      case kGelu:
      case kGeluTanh:
        return with_rounding({-1, std::max(x.high, 1.0)});
      case kAdd:
      case kSub:
        return with_rounding(sum_range(x, op == kAdd ? y : negated(y)), x.magnitude() + y.magnitude());
      case kMul:
        return with_rounding(range_of_norm(node).value_or(product_range(x, y)));
      case kDiv:
        return y.low > 0 || y.high < 0 ? with_rounding(product_range(x, {1 / y.high, 1 / y.low})) : ValueRange{};
      default:
        return {};
    }
  }

  const Node* map_producing(ValueId value, ScalarOp op) const {
    const Node* node = graph_.producer(value);
    const Map* map = node != nullptr ? node->op.as<Map>() : nullptr;
    return map != nullptr && map->op == op ? node : nullptr;
  }

  /// |x * rsqrt(sum(x * x) / n + epsilon)| <= sqrt(n), which is how every norm is expanded.
  std::optional<ValueRange> range_of_norm(const Node& scaled) const {
    constexpr double kLeastEpsilon = 1e-30;  // Squares that underflow f32 are then of no account.
    const ValueId x = scaled.inputs[0];
    const Node* root = map_producing(scaled.inputs[1], ScalarOp::kRsqrt);
    const Node* padded = root != nullptr ? map_producing(root->inputs[0], ScalarOp::kAdd) : nullptr;
    const Node* mean = padded != nullptr ? map_producing(padded->inputs[0], ScalarOp::kDiv) : nullptr;
    const Node* sum = mean != nullptr ? graph_.producer(mean->inputs[0]) : nullptr;
    if (sum == nullptr || !sum->op.is<Reduce>() || sum->op.as<Reduce>()->combine != Combine::kSum) return std::nullopt;
    const Node* square = map_producing(sum->inputs[0], ScalarOp::kMul);
    const ValueRange count = operand(*mean, 1);
    if (square == nullptr || square->inputs[0] != x || square->inputs[1] != x ||
        is_narrow_float(graph_.type(x).dtype) || operand(*padded, 1).low < kLeastEpsilon || count.low <= 0)
      return std::nullopt;
    return symmetric(std::sqrt(count.high));
  }

  ValueRange range_of_reduction(const Reduce& reduce, const Node& node) const {
    Dim count = 1;
    for (const int axis : reduce.axes) count *= graph_.type(node.inputs[0]).dim(axis);
    const Interval counts = count.bounds();
    if (reduce.combine == Combine::kSum)
      return with_rounding(symmetric(operand(node, 0).magnitude() * static_cast<double>(counts.max)));
    return reduce.combine != Combine::kProduct && counts.min > 0 ? operand(node, 0) : ValueRange{};
  }

  /// |sum(x * w)| <= max|x| * sum|w|
  ValueRange range_of_gemm(const Node& node) const {
    const double x = operand(node, 0).magnitude();
    if (x > highest_value(DType::kF16)) return {};
    const Shape& w = graph_.type(node.inputs[1]).shape;
    const Dim k = element_count(Shape(node.op.is<MatMul>() ? w.end() - 1 : w.begin() + 1, w.end()));
    ValueId source = node.inputs[1];
    while (graph_.producer(source) != nullptr && graph_.producer(source)->op.is<Reshape>())
      source = graph_.producer(source)->inputs[0];
    const Tensor* weights = graph_.constant(source);
    const double norm = weights != nullptr && weights->dtype() == DType::kF16 && k.is_constant()
                            ? largest_row_norm(*weights, k.value())
                            : operand(node, 1).magnitude() * static_cast<double>(k.bounds().max);
    return with_rounding(symmetric(x * norm));
  }

  const Graph& graph_;
  std::vector<ValueRange> ranges_;
};

}  // namespace

std::vector<ValueRange> find_value_ranges(const Graph& graph) { return RangeFinder(graph).run(); }

}  // namespace temper::loop

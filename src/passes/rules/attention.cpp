// Exporters write attention as two matmuls around a softmax, with scales, masks, casts and reshapes of the batch axes
// in between. The transposes that recognition puts around the `Attention` cancel against the exporter's.
#include <algorithm>

#include "passes/patterns.h"
#include "passes/rules/rules.h"
#include "support/dtype.h"

namespace temper {
namespace {

using enum ScalarOp;

/// Between [batch, heads, positions, d] and [batch, positions, heads, d], both ways.
const Axes& swap_heads() {
  static const Axes order = {0, 2, 1, 3};
  return order;
}

/// Adding this much swallows any score in f32, so it does the same as overwriting the score.
constexpr double kLeastOverwritingFill = -1e9;
constexpr int kLongestChain = 10;

bool has_attention_type(Value value) {
  return value.dtype() == DType::kF32 || value.dtype() == DType::kF16 || value.dtype() == DType::kBF16;
}

Shape batch_axes(const Shape& shape) { return Shape(shape.begin(), shape.end() - 2); }

Shape with_batch(Shape batch, const Shape& shape) {
  batch.insert(batch.end(), shape.end() - 2, shape.end());
  return batch;
}

bool have_same_matrices(const Shape& a, const Shape& b) {
  return a.size() >= 2 && b.size() >= 2 && std::equal(a.end() - 2, a.end(), b.end() - 2);
}

/// A float cast, or a reshape that keeps the rows.
bool keeps_rows(Value value) {
  if (is_map(value, kCast)) return has_attention_type(value) && has_attention_type(value.operand(0));
  return value.produced_by<Reshape>() != nullptr && value.rank() > 0 && value.operand(0).rank() > 0 &&
         value.shape().back() == value.operand(0).shape().back();
}

/// A map that masks the scores, which are one of its operands.
struct Masking {
  Value node;
  int scores_operand = 0;
  double scale = 1;  ///< What multiplies the masked scores before the softmax.
};

/// `scale * product + masks`
struct Scores {
  Value product;
  double scale = 1;
  std::vector<Masking> masks;
};

bool is_overwriting_fill(Value fill) {
  const std::optional<double> number = fill.scalar();
  return number && *number <= std::max(kLeastOverwritingFill, lowest_value(fill.dtype()));
}

std::optional<Scores> parse_scores(const Site& site, Value value, Scores found, int depth_left = kLongestChain) {
  if (depth_left == 0 || !site.is_used_once(value)) return std::nullopt;
  if (value.produced_by<MatMul>() != nullptr) {
    found.product = value;
    return found;
  }
  if (keeps_rows(value)) return parse_scores(site, value.operand(0), found, depth_left - 1);
  if (const auto scaled = as_scaled(value); scaled && scaled->number > 0) {
    found.scale *= scaled->number;
    return parse_scores(site, scaled->base, found, depth_left - 1);
  }
  const bool is_select = is_map(value, kSelect);
  if (!is_select && !is_map(value, kAdd) && !is_map(value, kSub)) return std::nullopt;
  for (const int operand : is_select ? Axes{1, 2} : is_map(value, kAdd) ? Axes{0, 1} : Axes{0}) {
    if (value.operand(operand).shape() != value.shape()) continue;
    if (is_select && !is_overwriting_fill(value.operand(3 - operand))) continue;
    Scores masked = found;
    masked.masks.push_back({value, operand, found.scale});
    if (auto scores = parse_scores(site, value.operand(operand), masked, depth_left - 1)) return scores;
  }
  return std::nullopt;
}

/// Takes a positive factor out of `value`, from under any transposes and reshapes.
WithNumber take_out_scale(Builder& b, const Site& site, Value value, int depth_left = kLongestChain) {
  if (depth_left == 0 || !site.is_used_once(value)) return {value, 1};
  if (const auto scaled = as_scaled(value); scaled && scaled->number > 0) {
    const WithNumber inner = take_out_scale(b, site, scaled->base, depth_left - 1);
    return {inner.base, inner.number * scaled->number};
  }
  if (value.produced_by<Transpose>() == nullptr && value.produced_by<Reshape>() == nullptr) return {value, 1};
  const WithNumber inner = take_out_scale(b, site, value.operand(0), depth_left - 1);
  return inner.base == value.operand(0) ? WithNumber{value, 1}
                                        : WithNumber{b.add(value.producer()->op, {inner.base}), inner.number};
}

/// Splits the batch axes of the scores into [batch, heads], the way that the model itself thinks of them.
Shape batch_and_heads(const Scores& scores, Value q) {
  const Shape& shape = scores.product.shape();
  const Shape batch = batch_axes(shape);
  if (batch.size() == 2) return batch;
  if (batch.empty()) return {1, 1};
  if (batch.size() > 2) return {element_count(Shape(batch.begin(), batch.end() - 1)), batch.back()};
  if (q.produced_by<Reshape>() != nullptr && q.operand(0).rank() == 4 && q.dim(0) == batch[0] &&
      have_same_matrices(q.shape(), q.operand(0).shape())) {
    return batch_axes(q.operand(0).shape());
  }
  const auto* transpose = q.produced_by<Transpose>();
  return transpose != nullptr && transpose->order[0] != 0 ? Shape{1, batch[0]} : Shape{batch[0], 1};
}

/// `x`, whose batch axes broadcast to `batch`, with `wanted` as its batch axes.
Value rebatch(Builder& b, Value x, const Shape& batch, const Shape& wanted) {
  x = b.with_rank(x, count_of(batch) + 2);
  return b.reshape(b.broadcast(x, with_batch(batch, x.shape())), with_batch(wanted, x.shape()));
}

Value additive_mask(Builder& b, const Masking& masking, const Shape& heads) {
  const Value node = masking.node;
  Value mask;
  if (is_map(node, kAdd)) {
    mask = node.operand(1 - masking.scores_operand);
  } else if (is_map(node, kSub)) {
    mask = -node.operand(1);
  } else {
    Values operands = operands_of(node);
    operands[masking.scores_operand] = b.scalar(0, node.dtype());
    mask = b.map(kSelect, operands);
  }
  if (masking.scale != 1) mask = b.at_least_f32(mask) * masking.scale;
  mask = b.with_rank(mask, node.rank());
  if (element_count(batch_axes(mask.shape())) == 1) return b.reshape(mask, with_batch({1, 1}, mask.shape()));
  return batch_axes(node.shape()) == heads ? mask : rebatch(b, mask, batch_axes(node.shape()), heads);
}

// matmul(softmax(scale * matmul(q, k) + mask), v) -> attention(q, k, v, mask)
std::optional<Value> recognise_attention(Builder& b, const Match<MatMul>& output) {
  Value weights = output.input(0);
  for (int i = 0; i < kLongestChain && keeps_rows(weights) && output.is_used_once(weights); ++i) {
    weights = weights.operand(0);
  }
  const auto* softmax = weights.produced_by<Softmax>();
  if (softmax == nullptr || softmax->axis != weights.rank() - 1 || !output.is_used_once(weights)) return std::nullopt;
  const std::optional<Scores> scores = parse_scores(output, weights.operand(0), {});
  if (!scores) return std::nullopt;
  const Value product = scores->product;
  const Shape& result = output.type().shape;
  const auto fits = [&](const Masking& mask) { return have_same_matrices(mask.node.shape(), product.shape()); };
  if (!has_attention_type(product) || product.dtype() != output.type().dtype ||
      !have_same_matrices(product.shape(), output.input(0).shape()) ||
      batch_axes(result) != batch_axes(output.input(0).shape()) ||
      !std::all_of(scores->masks.begin(), scores->masks.end(), fits)) {
    return std::nullopt;
  }

  const WithNumber q = take_out_scale(b, output, product.operand(0));
  const WithNumber k = take_out_scale(b, output, product.operand(1));
  const Value v = b.move_axis(output.input(1), output.input(1).rank() - 1, output.input(1).rank() - 2);
  const Shape heads = batch_and_heads(*scores, q.base);
  const auto operand = [&](Value x, const Shape& of) {
    return b.transpose(rebatch(b, x, batch_axes(of), heads), swap_heads());
  };
  Values inputs = {operand(q.base, product.shape()), operand(k.base, product.shape()), operand(v, result)};
  for (const Masking& masking : scores->masks) {
    Value mask = additive_mask(b, masking, heads);
    if (mask.dtype() != product.dtype()) mask = b.at_least_f32(mask);
    if (inputs.size() == 3) {
      inputs.push_back(mask);
    } else {
      inputs[3] = b.at_least_f32(inputs[3]) + b.at_least_f32(mask);
    }
  }
  const Value attended = b.add(Attention{.scale = scores->scale * q.number * k.number}, inputs);
  return b.reshape(b.transpose(attended, swap_heads()), result);
}

/// Keys or values before each head was repeated for its group of query heads.
std::optional<Value> distinct_heads(Builder& b, Value x) {
  const auto* transpose = x.produced_by<Transpose>();
  const Axes order = transpose != nullptr ? transpose->order : axis_range(0, 4);
  const Value repeated = transpose != nullptr ? x.operand(0) : x;
  const int head_axis = order[2];
  const bool is_grouped = repeated.produced_by<Reshape>() != nullptr;
  const Value broadcast = is_grouped ? repeated.operand(0) : repeated;
  const Value source = without_broadcast(broadcast);
  if (source == broadcast || source.rank() != (is_grouped ? 5 : 4)) return std::nullopt;

  Shape distinct = repeated.shape();
  distinct[head_axis] = is_grouped ? source.dim(head_axis) : 1;
  Shape expected = distinct;
  if (is_grouped) expected.insert(expected.begin() + head_axis + 1, 1);
  if (source.shape() != expected) return std::nullopt;
  expected[head_axis + (is_grouped ? 1 : 0)] = floor_div(repeated.dim(head_axis), distinct[head_axis]);
  if (broadcast.shape() != expected) return std::nullopt;
  return b.transpose(b.reshape(source, distinct), order);
}

// attention(q, repeat_heads(k), repeat_heads(v)) -> attention(q, k, v)
std::optional<Value> recognise_grouped_heads(Builder& b, const Match<Attention>& attention) {
  const std::optional<Value> k = distinct_heads(b, attention.input(1));
  const std::optional<Value> v = distinct_heads(b, attention.input(2));
  if (!k || !v || k->dim(2) != v->dim(2)) return std::nullopt;
  Values inputs = attention.inputs;
  inputs[1] = *k;
  inputs[2] = *v;
  return b.add(attention.op, inputs);
}

}  // namespace

Rules attention_rules() { return {TEMPER_RULE(recognise_attention), TEMPER_RULE(recognise_grouped_heads)}; }

}  // namespace temper

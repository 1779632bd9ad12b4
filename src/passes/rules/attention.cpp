// Exporters write attention as two matmuls around a softmax, with scales, masks, casts and reshapes of the batch axes
// in between. The transposes that recognition puts around the `Attention` cancel against the exporter's.
#include <algorithm>
#include <ranges>

#include "passes/patterns.h"
#include "passes/rules/rules.h"

namespace temper {
namespace {

using enum ScalarOp;

/// Between [batch, heads, positions, d] and [batch, positions, heads, d], both ways.
const Axes& swap_heads() {
  static const Axes order = {0, 2, 1, 3};
  return order;
}

constexpr int kLongestChain = 10;

/// A factor that is further from 1 may be what keeps the scores in range, so it stays where the model has it.
bool can_move_scale(double factor) { return factor >= 0x1p-10 && factor <= 0x1p10; }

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

/// `scale * product`, under masks.
struct Scores {
  Value product;
  double scale = 1;
  std::vector<Masking> masks;   ///< From the softmax back to the GEMM.
  bool is_cast_to_f16 = false;  ///< Later on, which may turn a mask's numbers into infinities.
};

std::optional<Scores> parse_scores(const Site& site, Value value, Scores found, int depth_left = kLongestChain) {
  if (depth_left == 0 || !site.is_used_once(value)) return std::nullopt;
  if (value.produced_by<MatMul>() != nullptr) {
    found.product = value;
    return found;
  }
  if (keeps_rows(value)) {
    found.is_cast_to_f16 |= is_map(value, kCast) && value.dtype() == DType::kF16;
    return parse_scores(site, value.operand(0), found, depth_left - 1);
  }
  if (const auto scaled = as_scaled(value); scaled && can_move_scale(scaled->number)) {
    found.scale *= scaled->number;
    return parse_scores(site, scaled->base, found, depth_left - 1);
  }
  const bool is_select = is_map(value, kSelect);
  if (found.is_cast_to_f16 || (!is_select && !is_map(value, kAdd) && !is_map(value, kSub))) return std::nullopt;
  for (const int operand : is_select ? Axes{1, 2} : is_map(value, kAdd) ? Axes{0, 1} : Axes{0}) {
    if (value.operand(operand).shape() != value.shape()) continue;
    Scores masked = found;
    masked.masks.push_back({value, operand, found.scale});
    if (auto scores = parse_scores(site, value.operand(operand), masked, depth_left - 1)) return scores;
  }
  return std::nullopt;
}

/// The input of a softmax along the last axis.
struct Softmaxed {
  Value scores;
  NanRows nan_rows = NanRows::kNan;
};

/// `select(p == p, p, 0)`, which is how PyTorch exports the rows that are all masked.
bool replaces_nan_by_zero(const Site& site, Value value) {
  if (!is_map(value, kSelect) || value.operand(2).scalar() != 0.0 || !is_map(value.operand(0), kEqual)) return false;
  const Value p = value.operand(1);
  return operands_of(value.operand(0)) == Values{p, p} && site.is_used_once(value.operand(0)) &&
         site.use_counts.at(p.id()) == 3;
}

std::optional<Softmaxed> parse_weights(const Site& site, Value weights) {
  if (!site.is_used_once(weights)) return std::nullopt;
  bool zeroes_nan = false;
  for (int i = 0; i < kLongestChain && weights.produced_by<Softmax>() == nullptr; ++i) {
    if (replaces_nan_by_zero(site, weights)) {
      zeroes_nan = true;
      weights = weights.operand(1);
    } else if (keeps_rows(weights) && site.is_used_once(weights.operand(0))) {
      weights = weights.operand(0);
    } else {
      return std::nullopt;
    }
  }
  const auto* softmax = weights.produced_by<Softmax>();
  if (softmax == nullptr || softmax->axis != weights.rank() - 1) return std::nullopt;
  if (zeroes_nan) return Softmaxed{weights.operand(0), NanRows::kZero};
  return Softmaxed{weights.operand(0), softmax->zero_masked_rows ? NanRows::kZeroIfMasked : NanRows::kNan};
}

/// Takes a positive factor out of `value`, from under any transposes and reshapes.
WithNumber take_out_scale(Builder& b, const Site& site, Value value, int depth_left = kLongestChain) {
  if (depth_left == 0 || !site.is_used_once(value)) return {value, 1};
  if (const auto scaled = as_scaled(value); scaled && can_move_scale(scaled->number)) {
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

/// An operand of the map `node`, as one that broadcasts to [heads..., queries, keys].
Value for_heads(Builder& b, Value node, int operand, const Shape& heads) {
  const Value x = b.with_rank(without_broadcast(node.operand(operand)), node.rank());
  if (element_count(batch_axes(x.shape())) == 1) return b.reshape(x, with_batch({1, 1}, x.shape()));
  return batch_axes(node.shape()) == heads ? x : rebatch(b, x, batch_axes(node.shape()), heads);
}

/// The inputs of `Attention` after q, k and v. The mask is what the model's masks make of a score of zero.
Values combined_masks(Builder& b, const Scores& scores, const Shape& heads) {
  Value mask;
  Value keep;
  for (const auto& [node, scores_operand, scale] : scores.masks | std::views::reverse) {
    const bool is_select = is_map(node, kSelect);
    Value other = for_heads(b, node, (is_select ? 3 : 1) - scores_operand, heads);
    if (is_map(node, kSub)) other = -other;
    if (scale != 1 || mask || other.dtype() != scores.product.dtype()) other = b.at_least_f32(other);
    if (scale != 1) other = other * scale;
    if (is_select) {
      const Value condition = for_heads(b, node, 0, heads);
      const Value is_kept = scores_operand == 1 ? condition : ~condition;
      mask = b.select(is_kept, mask ? b.at_least_f32(mask) : b.scalar(0, other.dtype()), other);
      keep = keep ? keep & is_kept : is_kept;
    } else {
      mask = mask ? b.at_least_f32(mask) + other : other;
    }
  }
  if (keep) return {mask, keep};
  return mask ? Values{mask} : Values{};
}

// matmul(softmax(select(keep, scale * matmul(q, k), fill) + mask), v) -> attention(q, k, v, mask and fill, keep)
std::optional<Value> recognise_attention(Builder& b, const Match<MatMul>& output) {
  const std::optional<Softmaxed> softmax = parse_weights(output, output.input(0));
  const std::optional<Scores> scores = softmax ? parse_scores(output, softmax->scores, {}) : std::nullopt;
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
  for (const Value mask : combined_masks(b, *scores, heads)) inputs.push_back(mask);
  const Value attended =
      b.add(Attention{.scale = scores->scale * q.number * k.number, .nan_rows = softmax->nan_rows}, inputs);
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

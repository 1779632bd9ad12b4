#include "import/onnx/operators/attention.h"

#include <cmath>

#include "import/onnx/operators.h"
#include "ir/checks.h"

namespace temper::onnx {
namespace {

/// Key and value heads, each repeated for the query heads that share it, with the heads first.
Value for_each_query_head(Builder& b, Value x, const Dim& heads) {
  const Value grouped = b.unsqueeze(swap_heads(b, x), {2});
  const Value repeated =
      b.broadcast(grouped, {x.dim(0), x.dim(2), floor_div(heads, max(x.dim(2), 1)), x.dim(1), x.dim(3)});
  return b.reshape(repeated, {x.dim(0), heads, x.dim(1), x.dim(3)});
}

Value causal_mask(Builder& b, const Attending& attending, DType dtype) {
  const Value last_seen = b.arange(attending.queries.dim(1), 2, 4) + b.dim(*attending.causal_offset);
  return additive_mask(b, b.less_equal(b.arange(attending.keys.dim(1), 3, 4), last_seen), dtype, kMinusInfinity);
}

Value given_mask(Builder& b, const Call& node, const Attending& attending) {
  Value mask = node.input(3);
  if (mask.dtype() == DType::kBool) mask = additive_mask(b, mask, attending.queries.dtype(), kMinusInfinity);
  if (mask.rank() == 0 || (mask.shape().back() == 1 && node.opset() < 24))
    return b.cast(mask, attending.queries.dtype());
  // A mask that is too short hides the remaining keys.
  mask = b.with_rank(b.cast(mask, attending.queries.dtype()), 4);
  b.require_at_most(mask.dim(3), attending.keys.dim(1), "the mask is for {} keys, but there are {}");
  return b.pad(mask, Shape(4, 0), {0, 0, 0, attending.keys.dim(1) - mask.dim(3)}, kMinusInfinity);
}

/// Nothing for a side that is open.
std::optional<int64_t> window_size(const Call& node, std::string_view side) {
  const int64_t size = node.integer(side, -1);
  if (size < -1) fail(Code::kInvalidModel, "attribute {} is {}, but must be -1 or more", quote(side), size);
  return size >= 0 ? std::optional(std::min(size, kAnyOffset.max)) : std::nullopt;
}

/// Hides the keys that causality, the windows and `nonpad_kv_seqlen` rule out. The queries come after a past cache, and
/// are the last of a static cache's real keys.
void limit_keys(Builder& b, const Call& node, Attending& attending) {
  const Dim past = node.has_input(4) ? node.input(4).dim(2) : 0;
  const Value key = b.arange(attending.keys.dim(1), 3, 4);
  Value position = b.arange(attending.queries.dim(1), 2, 4) + b.dim(past);
  Value is_visible;
  const auto require = [&](Value condition) { is_visible = is_visible ? is_visible & condition : condition; };
  const std::optional<int64_t> left = window_size(node, "left_window_size");
  std::optional<int64_t> right = window_size(node, "right_window_size");
  if (node.flag("is_causal")) right = 0;
  if (node.has_input(6)) {
    if (node.has_input(4)) fail(Code::kInvalidModel, "nonpad_kv_seqlen cannot be combined with a past cache");
    const Value lengths = b.along_axis(as_i64(node.input(6)), 0, 4);
    position = position + (lengths - b.dim(attending.queries.dim(1)));
    require(b.less(key, lengths));
  } else if (right) {
    attending.causal_offset = past + *std::exchange(right, {});
  }
  if (right) require(b.less_equal(key, position + b.dim(*right)));
  if (left) require(b.less_equal(position - b.dim(*left), key));
  if (is_visible) attending.add_mask(b, additive_mask(b, is_visible, attending.queries.dtype(), kMinusInfinity));
}

Values attention(Builder& b, const Call& node) {
  const bool is_merged = node.input(0).rank() == 3;
  const auto heads_of = [&](int index, std::string_view count) {
    const Value x =
        is_merged ? split_heads(b, node.input(index), node.positive(count)) : swap_heads(b, node.input(index));
    node.require_agrees(count, x.dim(2));
    return x;
  };
  Attending attending{heads_of(0, "q_num_heads"), after_cache(b, node.optional_input(4), heads_of(1, "kv_num_heads")),
                      after_cache(b, node.optional_input(5), heads_of(2, "kv_num_heads"))};
  if (node.has("scale")) attending.scale = node.real("scale");
  if (node.has_input(3)) attending.add_mask(b, given_mask(b, node, attending));
  limit_keys(b, node, attending);
  Value result;
  Value shown;
  if (node.real("softcap", 0) > 0 || node.wants_output(3)) {
    Values stages = {attending.scores(b)};
    stages.push_back(soft_cap(b, stages.back(), node.real("softcap", 0)));
    stages.push_back(attending.masked(b, stages.back()));
    stages.push_back(b.add(Softmax{3, true}, {stages.back()}));
    result = attending.weigh_values(b, stages.back());
    const int64_t mode = node.integer("qk_matmul_output_mode", 0);
    if (mode < 0 || mode > 3) fail(Code::kInvalidModel, "qk_matmul_output_mode is {}, but must be from 0 to 3", mode);
    shown = b.cast(stages[mode], result.dtype());
  } else {
    result = attending.attend(b);
  }
  return {is_merged ? merge_heads(b, result) : swap_heads(b, result), swap_heads(b, attending.keys),
          swap_heads(b, attending.values), shown};
}

/// Subgraphs may change the scores and the probabilities.
Value flex_attention(Builder& b, const Call& node) {
  Attending attending{swap_heads(b, node.input(0)), swap_heads(b, node.input(1)), swap_heads(b, node.input(2))};
  if (node.has("scale")) attending.scale = node.real("scale");
  const DType precision =
      node.dtype("softmax_precision", node.input(0).dtype() == DType::kF64 ? DType::kF64 : DType::kF32);
  if (!node.has("score_mod") && !node.has("prob_mod")) return swap_heads(b, attending.attend(b));
  const auto modified = [&](std::string_view name, Value x) {
    if (!node.has(name)) return x;
    const Items results = node.import_graph(b, node.graph(name), {x});
    if (results.size() != 1 || !results[0].tensor) fail(Code::kInvalidModel, "{} must give one tensor", name);
    return b.broadcast(b.cast(results[0].tensor, precision), x.shape());
  };
  const Value scores = modified("score_mod", b.cast(attending.scores(b), precision));
  return swap_heads(b, attending.weigh_values(b, b.at_least_f32(modified("prob_mod", b.add(Softmax{3}, {scores})))));
}

Value rotary_embedding(Builder& b, const Call& node) {
  const bool is_merged = node.input(0).rank() == 3;
  const Value x = is_merged ? split_heads(b, node.input(0), node.positive("num_heads")) : swap_heads(b, node.input(0));
  node.require_agrees("num_heads", x.dim(2));
  const auto table = [&](int index) {
    return node.has_input(3) ? checked_take(b, node.input(index), node.input(3), 0) : node.input(index);
  };
  const int64_t rotated = node.integer("rotary_embedding_dim", 0);
  b.require_equal(table(1).dim(2) * 2, rotated > 0 ? rotated : x.dim(3),
                  "the caches are for {} features, but {} are rotated");
  const Value result = rotate(b, x, table(1), table(2), node.flag("interleaved"));
  return is_merged ? merge_heads(b, result) : swap_heads(b, result);
}

}  // namespace

Value split_heads(Builder& b, Value x, const Dim& heads) {
  require_rank(x, 3, "a query, key or value");
  return b.reshape(x, {x.dim(0), x.dim(1), heads, floor_div(x.dim(2), heads)});
}

Value merge_heads(Builder& b, Value x) { return b.reshape(x, {x.dim(0), x.dim(1), x.dim(2) * x.dim(3)}); }

Value swap_heads(Builder& b, Value x) {
  require_rank(x, 4, "a query, key, value or cache");
  return b.transpose(x, {0, 2, 1, 3});
}

Value after_cache(Builder& b, Value cache, Value x) {
  return cache ? swap_heads(b, b.concat({cache, swap_heads(b, x)}, 2)) : x;
}

Value additive_mask(Builder& b, Value is_visible, DType dtype, double hidden) {
  return b.select(is_visible, b.scalar(0, dtype), hidden);
}

void Attending::add_mask(Builder& b, Value addend) {
  addend = b.with_rank(addend, 4);
  if (mask && mask.dtype() != addend.dtype()) {
    mask = b.at_least_f32(mask);
    addend = b.cast(addend, mask.dtype());
  }
  mask = mask ? mask + addend : addend;
}

Value Attending::attend(Builder& b) const {
  const auto size = queries.dim(3).constant();
  if (!scale && !size) return weigh_values(b, b.add(Softmax{3, true}, {masked(b, scores(b))}));
  const Attention op{scale.value_or(1 / std::sqrt(size.value_or(1))), causal_offset == keys.dim(1) - queries.dim(1)};
  Attending all = *this;
  if (causal_offset && !op.causal) all.add_mask(b, causal_mask(b, *this, queries.dtype()));
  Values operands = {queries, keys, b.cast(values, queries.dtype())};
  if (all.mask) {
    Shape shape = {queries.dim(0), queries.dim(2), queries.dim(1), keys.dim(1)};
    for (int axis = 0; axis < 4; ++axis) shape[axis] = all.mask.dim(axis) == 1 ? 1 : shape[axis];
    operands.push_back(b.broadcast(all.mask, shape));
  }
  return b.add(op, operands);
}

Value Attending::scores(Builder& b) const {
  const Value products = b.add(
      MatMul{}, {swap_heads(b, b.at_least_f32(queries)), for_each_query_head(b, b.at_least_f32(keys), queries.dim(2))});
  return scale ? products * *scale : products * b.rsqrt(size_as(b, queries.dim(3), products.dtype()));
}

Value Attending::masked(Builder& b, Value scores) const {
  if (mask) scores = scores + b.cast(mask, scores.dtype());
  return causal_offset ? scores + causal_mask(b, *this, scores.dtype()) : scores;
}

Value Attending::weigh_values(Builder& b, Value probabilities) const {
  const Value result =
      b.matmul(probabilities, for_each_query_head(b, b.cast(values, probabilities.dtype()), queries.dim(2)));
  return swap_heads(b, b.cast(result, queries.dtype()));
}

Value soft_cap(Builder& b, Value x, double cap) { return cap > 0 ? b.tanh(x / cap) * cap : x; }

Value rotate(Builder& b, Value x, Value cosines, Value sines, bool is_interleaved) {
  require_rank(cosines, 3, "the table of cosines, once positions are looked up,");
  const Dim pairs = cosines.dim(2);
  const Values parts = split_by_sizes(b, x, 3, {pairs * 2, x.dim(3) - pairs * 2});
  const int pair_axis = is_interleaved ? 4 : 3;
  const Value paired =
      b.reshape(parts[0], joined(sizes_between(x.shape(), 0, 3), is_interleaved ? Shape{pairs, 2} : Shape{2, pairs}));
  const auto spread = [&](Value table) { return b.unsqueeze(b.cast(table, x.dtype()), {2, pair_axis}); };
  const Value sign = b.cast(b.arange(2, pair_axis, 5) * 2 - 1, x.dtype());
  const Value turned = paired * spread(cosines) + reversed(paired, pair_axis) * (sign * spread(sines));
  return b.concat({b.reshape(turned, parts[0].shape()), parts[1]}, 3);
}

Operators attention_operators() { return {{"Attention", attention}, {"RotaryEmbedding", rotary_embedding}}; }

Operators preview_operators() { return {{"FlexAttention", flex_attention}}; }

}  // namespace temper::onnx

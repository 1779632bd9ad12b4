#include "ir/ops/paged_attention.h"

#include <array>
#include <cmath>

#include "ir/builder.h"
#include "ir/ops/rules.h"

namespace temper {
namespace {

void require_decoder_float(const TensorType& x, int rank, std::string_view what) {
  require_rank(x, rank, what);
  if (x.dtype != DType::kF32 && x.dtype != DType::kF16 && x.dtype != DType::kBF16)
    fail(Code::kInvalidModel, "{} is {}, but must be f32, f16 or bf16", what, x);
}

TensorType infer_causal_attention(Inference& in, const CausalScores& scores, int sinks_input) {
  in.require_inputs(sinks_input, sinks_input + 1);
  const TensorType& q = in.input(0);
  const TensorType& k = in.input(1);
  const TensorType& v = in.input(2);
  for (const auto& [operand, what] : {std::pair{&q, "the query"}, {&k, "the key"}, {&v, "the value"}}) {
    require_decoder_float(*operand, 3, what);
    if (operand->dim(1).constant().value_or(0) < 1 || operand->dim(2).constant().value_or(0) < 1)
      fail(Code::kInvalidModel, "{} is {}, but its heads and their size must be fixed and at least 1", what, *operand);
  }
  require_same_type(in, k, {q.dtype, {q.dim(0), k.dim(1), q.dim(2)}}, "the key");
  require_same_type(in, v, {q.dtype, {q.dim(0), k.dim(1), v.dim(2)}}, "the value");
  in.require({floor_mod(q.dim(1), k.dim(1)), "{} query heads cannot share {} key heads", {q.dim(1), k.dim(1)}});
  if (in.input_count() > sinks_input) {
    require_decoder_float(in.input(sinks_input), 1, "the list of sinks");
    in.require_equal(in.input(sinks_input).dim(0), q.dim(1), "there are {} sinks for {} heads");
  }
  if (scores.window < 0 || !std::isfinite(scores.soft_cap) || scores.soft_cap < 0)
    fail(Code::kInvalidModel, "the window is {} and the soft cap {}, but each must be 0, for none, or positive",
         scores.window, scores.soft_cap);
  return {q.dtype, {q.dim(0), q.dim(1), v.dim(2)}};
}

Value is_visible_key(Builder& b, const CausalScores& scores, Value query_position, Value key_position) {
  const Value is_past = b.less_equal(key_position, query_position);
  return scores.window == 0 ? is_past : is_past & b.less(query_position - key_position, b.dim(scores.window));
}

/// The softmax over the last axis of `products`, to which the others broadcast. `sinks` may be null.
Value causal_weights(Builder& b, const CausalScores& op, Value products, Value is_visible, Value sinks) {
  const Axes keys = {products.rank() - 1};
  Value scores = products * op.scale;
  if (op.soft_cap != 0) scores = b.tanh(scores / op.soft_cap) * op.soft_cap;
  scores = b.select(is_visible, scores, -INFINITY);
  if (!sinks) return b.add(Softmax{.axis = keys[0], .zero_masked_rows = true}, {scores});
  sinks = b.at_least_f32(sinks);
  const Value largest = b.max(b.max(b.reduce(Combine::kMax, scores, keys), sinks), lowest_value(DType::kF32));
  const Value weights = b.exp(scores - largest);
  return weights / b.max(b.sum(weights, keys) + b.exp(sinks - largest), 1);
}

Value with_rotary_embedding(Builder& b, Rotary rotary, Value x, Value cos, Value sin) {
  const int64_t channels = cos.dim(1).value();
  const Dim distance = rotary == Rotary::kHalves ? channels / 2 : 1;
  const Dim channel = Reindex::position(2);
  const Dim partner_channel = channel + distance - 2 * distance * floor_mod(floor_div(channel, distance), 2);
  const Value own = b.at_least_f32(b.slice(x, 2, 0, channels));
  const Value partner =
      b.add(Reindex{own.shape(), {Reindex::position(0), Reindex::position(1), partner_channel}}, {own});
  const Value is_first = b.less(b.map(ScalarOp::kRem, b.arange(channels, 2, 3), b.dim(2 * distance)), b.dim(distance));
  const auto for_all_heads = [&](Value table) { return b.unsqueeze(b.at_least_f32(table), {1}); };
  const Value turned =
      b.cast(own * for_all_heads(cos) + b.select(is_first, -partner, partner) * for_all_heads(sin), x.dtype());
  return x.dim(2) == channels ? turned : b.concat({turned, b.slice(x, 2, channels, x.dim(2) - channels)}, 2);
}

/// Where the packed tokens are in their sequences. Values are i64 [tokens, 1].
class TokenPlaces {
 public:
  TokenPlaces(Builder& b, Value table, const Dim& tokens) : b_(b), table_(b.cast(table, DType::kI64)) {
    const Value token = b.arange(tokens, 0, 2);
    const Value ends = b.reshape(b.slice(table_, 1, PagedAttention::kEnd, 1), {1, table.dim(0)});
    sequence_ = b.sum(b.cast(b.less_equal(ends, token), DType::kI64), {1});
    position_ = entry(b.dim(PagedAttention::kLength)) - entry(b.dim(PagedAttention::kEnd)) + token;
  }

  Value position() const { return position_; }

  /// The rows of the pools that hold these positions of each token's sequence.
  Value pool_rows(Value positions) const {
    const Value block_tokens = b_.dim(PagedAttention::kBlockTokens);
    const Value block = positions / block_tokens;
    return (entry(block + b_.dim(PagedAttention::kFirstBlock)) - block) * block_tokens + positions;
  }

 private:
  Value entry(Value column) const {
    const Shape shape = {sequence_.dim(0), column.rank() == 0 ? Dim(1) : column.dim(1)};
    return b_.add(Gather{shape, {kIndexed, kIndexed}}, {table_, sequence_, column});
  }

  Builder& b_;
  Value table_;
  Value sequence_;
  Value position_;
};

}  // namespace

std::span<const std::string_view> enum_names(Rotary /*tag*/) {
  static constexpr std::array<std::string_view, 3> kNames = {"none", "halves", "interleaved"};
  return kNames;
}

std::span<const std::string_view> enum_names(PoolLayout /*tag*/) {
  static constexpr std::array<std::string_view, 2> kNames = {"rows", "panels"};
  return kNames;
}

Types SequenceAttention::infer(Inference& in) const { return {infer_causal_attention(in, scores, 3)}; }

// The operands become [kv_heads, heads of a group, tokens, size].
Value SequenceAttention::expand(Builder& b, const Values& inputs) const {
  const Dim tokens = inputs[0].dim(0);
  const Dim kv_heads = inputs[1].dim(1);
  const auto by_group = [&](Value x) {
    const Value grouped = b.reshape(b.at_least_f32(x), {tokens, kv_heads, floor_div(x.dim(1), kv_heads), x.dim(2)});
    return b.transpose(grouped, {1, 2, 0, 3});
  };
  const Value products = b.add(MatMul{}, {by_group(inputs[0]), by_group(inputs[1])});
  const Value sinks = inputs.size() > 3 ? b.reshape(inputs[3], {kv_heads, products.dim(1), 1, 1}) : Value();
  const Value is_visible = is_visible_key(b, scores, b.arange(tokens, 2, 4), b.arange(tokens, 3, 4));
  const Value mixed = b.matmul(causal_weights(b, scores, products, is_visible, sinks), by_group(inputs[2]));
  return b.cast(b.reshape(b.transpose(mixed, {2, 0, 1, 3}), {tokens, inputs[0].dim(1), inputs[2].dim(2)}),
                inputs[0].dtype());
}

Axes PagedAttention::pool_order(Input pool) const {
  if (layout == PoolLayout::kRows) return {0, 1, 2, 3};
  return pool == kKeyPool ? Axes{0, 2, 3, 1} : Axes{0, 2, 1, 3};
}

Types PagedAttention::infer(Inference& in) const {
  const TensorType result = infer_causal_attention(in, scores, sinks_input());
  require_rank(in.input(kKeyPool), 4, "the pool of keys");
  const Dim& blocks = in.input(kKeyPool).dim(0);
  for (const auto& [pool, rows] : {std::pair{kKeyPool, kK}, {kValuePool, kV}}) {
    const Shape shape = {blocks, kBlockTokens, in.input(rows).dim(1), in.input(rows).dim(2)};
    require_same_type(in, in.input(pool), {result.dtype, permute(shape, pool_order(pool))}, "a pool");
  }
  in.require_at_most(1, blocks, "a pool needs {} block or more, but has {}");
  const TensorType& table = in.input(kTable);
  require_rank(table, 2, "the block table");
  require_dtype(table, DType::kI32, "the block table");
  in.require_at_most(1, table.dim(0), "the block table needs {} row or more, but has {}");
  in.require_at_most(kFirstBlock + 1, table.dim(1), "the block table needs {} columns or more, but has {}");
  if (rotary != Rotary::kNone) {
    const TensorType& cos = in.input(kCos);
    require_decoder_float(cos, 2, "the table of cosines");
    const int64_t channels = cos.dim(1).constant().value_or(0);
    if (channels < 2 || channels % 2 != 0 || channels > in.input(kQ).dim(2).value())
      fail(Code::kInvalidModel, "{} channels of a head of {} cannot be rotated", cos.dim(1), in.input(kQ).dim(2));
    for (const Input input : {kCos, kSin})
      require_same_type(in, in.input(input), {cos.dtype, {result.dim(0), channels}}, "a table of the rotation");
  }
  return {result, in.input(kKeyPool), in.input(kValuePool)};
}

// Both products are reductions over [tokens, kv_heads, heads of a group, keys, size], since each token has keys of its
// own. The gathers have that whole shape, so that fusion puts them inside the reductions.
Values PagedAttention::decompose(Builder& b, const Values& inputs) const {
  const auto rotated = [&](Value x) {
    return rotary == Rotary::kNone ? x : with_rotary_embedding(b, rotary, x, inputs[kCos], inputs[kSin]);
  };
  const Value q = rotated(inputs[kQ]);
  const Dim tokens = q.dim(0);
  const Dim kv_heads = inputs[kK].dim(1);
  const Dim group = floor_div(q.dim(1), kv_heads);
  const Dim blocks = inputs[kKeyPool].dim(0);
  const TokenPlaces places(b, inputs[kTable], tokens);

  const Value new_rows = b.unsqueeze(places.pool_rows(places.position()), {2});
  const auto written = [&](Input pool, Value rows) {
    const Value flat = b.reshape(b.transpose(inputs[pool], inverse_order(pool_order(pool))),
                                 {blocks * kBlockTokens, kv_heads, rows.dim(2)});
    return b.add(Scatter{{kIndexed, 1, 2}}, {flat, rows, new_rows});
  };
  const Value keys = written(kKeyPool, rotated(inputs[kK]));
  const Value values = written(kValuePool, inputs[kV]);

  const Dim key_count = (inputs[kTable].dim(1) - kFirstBlock) * kBlockTokens;
  const Value key_position = b.arange(key_count, 1, 2);
  const Value key_rows = b.unsqueeze(places.pool_rows(key_position), {1, 2, 4});
  const auto gathered = [&](Value pool) {
    const Gather gather{{tokens, kv_heads, group, key_count, pool.dim(2)}, {kIndexed, 1, 4}};
    return b.at_least_f32(b.add(gather, {pool, key_rows}));
  };
  const Value is_visible = b.unsqueeze(is_visible_key(b, scores, places.position(), key_position), {1, 2});
  const Value queries = b.at_least_f32(b.reshape(q, {tokens, kv_heads, group, 1, q.dim(2)}));
  const Value sinks =
      count_of(inputs) > sinks_input() ? b.reshape(inputs[sinks_input()], {1, kv_heads, group, 1}) : Value();
  const Value weights =
      causal_weights(b, scores, b.sum(queries * gathered(keys), {4}, KeepDims::kNo), is_visible, sinks);
  const Value terms = b.select(b.unsqueeze(is_visible, {4}), b.unsqueeze(weights, {4}) * gathered(values), 0);

  const auto as_pool = [&](Input pool, Value flat) {
    return b.transpose(b.reshape(flat, {blocks, kBlockTokens, kv_heads, flat.dim(2)}), pool_order(pool));
  };
  return {b.cast(b.reshape(b.sum(terms, {3}), {tokens, q.dim(1), values.dim(2)}), q.dtype()), as_pool(kKeyPool, keys),
          as_pool(kValuePool, values)};
}

}  // namespace temper

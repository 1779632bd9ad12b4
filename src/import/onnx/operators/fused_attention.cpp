// The attention operators that ONNX Runtime's optimiser writes.
#include <algorithm>

#include "import/layers/formulas.h"
#include "import/onnx/operators.h"
#include "import/onnx/operators/attention.h"
#include "import/onnx/operators/normalization.h"
#include "import/onnx/operators/quantization.h"
#include "ir/checks.h"

namespace temper::onnx {
namespace {

void refuse(bool is_used, std::string_view feature) {
  if (is_used) fail(Code::kUnsupported, "{} is not supported", feature);
}

std::optional<double> given_scale(const Call& node) {
  return node.real("scale", 0) != 0 ? std::optional(node.real("scale")) : std::nullopt;
}

/// A padding mask is a length for each row, ends and then starts, or a 0 or 1 for each key or each pair.
Value visible_keys(Builder& b, Value mask, const Attending& attending) {
  const Dim& batch = attending.queries.dim(0);
  if (mask.rank() == 2) return b.unsqueeze(b.less(0, as_i64(mask)), {1, 2});
  if (mask.rank() == 3) return b.unsqueeze(b.less(0, as_i64(mask)), {1});
  refuse(mask.rank() != 1, "a padding mask of rank 4");
  const Value key = b.arange(attending.keys.dim(1), 3, 4);
  const auto bound = [&](const Dim& first) {
    return b.along_axis(b.take(as_i64(mask), b.arange(batch) + b.dim(first), 0), 0, 4);
  };
  const Value start = b.select(b.equal(b.dim(mask.dim(0)), b.dim(batch * 2)), bound(batch), 0);
  return b.less(key, bound(0)) & b.less_equal(start, key);
}

/// The queries come after the `past` keys. Where there are more new keys than queries, ONNX Runtime lets the last query
/// see them all.
void make_unidirectional(Builder& b, Attending& attending, const Dim& past) {
  const Dim length = attending.queries.dim(1);
  const Dim total = attending.keys.dim(1);
  if (provably(less_equal(total, past + length))) {
    attending.causal_offset = past;
    return;
  }
  const Value query = b.arange(length, 2, 4);
  const Value is_visible = b.less_equal(b.arange(total, 3, 4), query + b.dim(past)) | b.equal(query, b.dim(length - 1));
  attending.add_mask(b, additive_mask(b, is_visible, attending.queries.dtype(), kMinusInfinity));
}

/// Applies the attributes that Attention and MultiHeadAttention share.
Attending with_masks(Builder& b, const Call& node, Attending attending, const Dim& past, Value padding, Value bias) {
  attending.scale = given_scale(node);
  if (node.flag("unidirectional")) make_unidirectional(b, attending, past);
  if (padding) {
    const DType dtype = attending.queries.dtype() == DType::kF64 ? DType::kF64 : DType::kF32;
    attending.add_mask(
        b, additive_mask(b, visible_keys(b, padding, attending), dtype, node.real("mask_filter_value", -10000)));
  }
  if (bias) attending.add_mask(b, bias);
  return attending;
}

/// A cache of fixed capacity, with `rows` along `axis` after its first `past` entries.
Value write_shared_buffer(Builder& b, Value cache, Value rows, int axis, const Dim& past) {
  require_rank(cache, rows.rank(), "the cache");
  for (int other = 0; other < rows.rank(); ++other)
    if (other != axis)
      b.require_equal(cache.dim(other), rows.dim(other), "the cache has a size of {}, but its new rows have {}");
  Axes from = axis_range(0, rows.rank());
  from[axis] = kIndexed;
  return b.add(Scatter{from}, {cache, rows, b.arange(rows.dim(axis), axis, rows.rank()) + b.dim(past)});
}

/// In a beam search, `indirection` [batch, beams, capacity] says which beam has each of the first `past` entries.
Value follow_beams(Builder& b, Value x, Value indirection, const Dim& past) {
  require_rank(indirection, 3, "cache_indirection");
  const Dim& beams = indirection.dim(1);
  const Value item = b.arange(x.dim(0), 0, 4);
  const Value beam = b.reshape(checked_slice(as_i64(indirection), 2, 0, past), {x.dim(0), past, 1, 1});
  const Value earlier = item / b.dim(beams) * b.dim(beams) + checked_index(b, beam, beams);
  const Value own = b.broadcast(item, {x.dim(0), x.dim(1) - past, 1, 1});
  return b.add(Gather{x.shape(), {kIndexed, 1, 2, 3}}, {x, b.concat({earlier, own}, 1)});
}

/// Writes the keys and values in `parts` to the buffers from input `first` on, and replaces them by all that those
/// hold.
Values share_buffers(Builder& b, const Call& node, Values& parts, int first, const Dim& past) {
  Values present;
  for (const int i : {1, 2}) {
    present.push_back(write_shared_buffer(b, node.input(first + i - 1), swap_heads(b, parts[i]), 2, past));
    parts[i] = swap_heads(b, checked_slice(present.back(), 2, 0, past + parts[i].dim(1)));
    if (node.has_input(9)) parts[i] = follow_beams(b, parts[i], node.input(9), past);
  }
  return present;
}

/// `cache` has the keys and then the values on its first axis. With a `used` length it is a shared buffer.
Values attend_to_projection(Builder& b, const Call& node, Value projected, Value padding, Value cache, Value bias,
                            Value used = {}) {
  refuse(node.flag("do_rotary"), "do_rotary");
  const Shape widths = node.ints("qkv_hidden_sizes").empty() ? Shape(3, floor_div(projected.dim(2), 3))
                                                             : to_shape(node.ints("qkv_hidden_sizes", 3, {}));
  Values parts = split_by_sizes(b, projected, 2, widths);
  for (Value& part : parts) part = split_heads(b, part, node.positive("num_heads"));
  const auto layer = [&](Value x) { return b.unsqueeze(swap_heads(b, x), {0}); };
  Value present = cache || node.wants_output(1) ? b.concat({layer(parts[1]), layer(parts[2])}, 0) : Value();
  Dim past = 0;
  if (cache) {
    require_rank(cache, 5, "the cache");
    past = used ? read_dim(b, used) : cache.dim(3);
    present = used ? write_shared_buffer(b, cache, present, 3, past) : b.concat({cache, present}, 3);
    const Values all = split_by_sizes(b, checked_slice(present, 3, 0, past + parts[0].dim(1)), 0, {1, 1});
    for (const int i : {0, 1}) parts[i + 1] = swap_heads(b, b.squeeze(all[i], {0}));
  }
  return {merge_heads(b, with_masks(b, node, {parts[0], parts[1], parts[2]}, past, padding, bias).attend(b)), present};
}

Values projected_attention(Builder& b, const Call& node) {
  return attend_to_projection(b, node, node.plus_input(b.matmul(node.input(0), node.input(1)), 2),
                              node.optional_input(3), node.optional_input(4), node.optional_input(5),
                              node.flag("past_present_share_buffer") ? node.input(6) : Value());
}

Values quantized_attention(Builder& b, const Call& node) {
  refuse(node.flag("past_present_share_buffer"), "past_present_share_buffer");
  const Value product = integer_matmul(b, node.input(0), node.input(1), node.optional_input(6), node.optional_input(7));
  const Value projected = b.cast(product, node.input(3).dtype()) * (node.input(3) * node.input(4)) + node.input(2);
  return attend_to_projection(b, node, projected, node.optional_input(5), node.optional_input(8), {});
}

/// Queries, keys and values, from whichever way they are packed.
Values unpack_heads(Builder& b, const Call& node) {
  const auto unpack = [&](Value packed, int count) {
    Values parts = split_by_sizes(b, packed, 3, Shape(count, 1));
    for (Value& part : parts) part = b.squeeze(part, {3});
    return parts;
  };
  if (node.input(0).rank() == 5) return unpack(node.input(0), 3);
  const auto heads_of = [&](Value x) {
    return x.rank() == 4 ? swap_heads(b, x) : split_heads(b, x, node.positive("num_heads"));
  };
  if (node.input(1).rank() != 5) return {heads_of(node.input(0)), heads_of(node.input(1)), heads_of(node.input(2))};
  const Values pair = unpack(node.input(1), 2);
  return {heads_of(node.input(0)), pair[0], pair[1]};
}

Values multi_head_attention(Builder& b, const Call& node) {
  Values parts = unpack_heads(b, node);
  node.require_agrees("num_heads", parts[0].dim(2));
  if (node.has_input(3)) {
    Shape widths;
    for (const Value part : parts) widths.push_back(part.dim(2) * part.dim(3));
    const Values biases = split_by_sizes(b, node.input(3), 0, widths);
    // Keys and values that come with their heads first were projected, bias included, in an earlier run.
    const int biased = node.has_input(1) && node.input(1).rank() == 4 ? 1 : 3;
    for (int i = 0; i < biased; ++i) parts[i] = parts[i] + b.reshape(biases[i], {parts[i].dim(2), parts[i].dim(3)});
  }
  const bool is_shared = node.has_input(6) && node.has_input(8);
  const Dim past = is_shared ? read_dim(b, node.input(8)) : node.has_input(6) ? node.input(6).dim(2) : 0;
  Values present = is_shared ? share_buffers(b, node, parts, 6, past) : Values();
  for (int i = 1; i <= 2 && !is_shared; ++i) {
    parts[i] = after_cache(b, node.optional_input(5 + i), parts[i]);
    present.push_back(swap_heads(b, parts[i]));
  }
  const Attending attending =
      with_masks(b, node, {parts[0], parts[1], parts[2]}, past, node.optional_input(4), node.optional_input(5));
  Value scores;  // Hidden keys have the lowest finite score.
  if (const DType dtype = parts[0].dtype(); node.wants_output(3))
    scores = b.max(b.cast(attending.masked(b, attending.scores(b)), dtype), lowest_value(dtype));
  return {merge_heads(b, attending.attend(b)), present[0], present[1], scores};
}

/// One token attends to the keys and values of an encoder, or to a cache of fixed capacity into which it writes its
/// own.
Values decoder_masked_attention(Builder& b, const Call& node) {
  const bool has_cache = node.has_input(5);
  refuse(!node.flag("past_present_share_buffer") && has_cache, "a cache without past_present_share_buffer");
  const int64_t heads = node.positive("num_heads");
  Values parts = node.has_input(1) ? unpack_heads(b, node)
                                   : split_evenly(split_heads(b, node.input(0), checked_mul(heads, 3)), 2, 3);
  b.require_equal(parts[0].dim(1), 1, "there are {} queries, but there must be {}");
  if (node.has_input(10)) {
    const Values biases = split_evenly(node.input(10), 0, 3);
    for (int i = 0; i < (has_cache ? 3 : 1); ++i) parts[i] = parts[i] + b.reshape(biases[i], {heads, parts[i].dim(3)});
  }
  const Dim past = has_cache ? read_dim(b, node.input(7)) : 0;
  node.optional_input(8);  // The width of the beam is a size of cache_indirection too.
  const Values present = has_cache ? share_buffers(b, node, parts, 5, past) : Values(2);
  const auto for_keys = [&](int input) {
    const Value given = node.optional_input(input);
    return given ? checked_slice(given, given.rank() - 1, 0, parts[1].dim(1)) : given;
  };
  const Attending attending = with_masks(b, node, {parts[0], parts[1], parts[2]}, past, for_keys(3), for_keys(4));
  const bool gives_scores = node.flag("output_qk") || node.wants_output(3);
  return {merge_heads(b, attending.attend(b)), present[0], present[1],
          gives_scores ? b.cast(attending.masked(b, attending.scores(b)), parts[0].dtype()) : Value()};
}

Values grouped_heads(Builder& b, const Call& node) {
  const Shape heads = {node.positive("num_heads"), node.positive("kv_num_heads"), node.positive("kv_num_heads")};
  if (!node.has_input(1)) return split_by_sizes(b, split_heads(b, node.input(0), heads[0] + heads[1] * 2), 2, heads);
  return {split_heads(b, node.input(0), heads[0]), split_heads(b, node.input(1), heads[1]),
          split_heads(b, node.input(2), heads[2])};
}

/// A cache of `capacity` with its heads first: each row's `kept` entries of `past`, then `x`, then zeros.
/// `passes/shared_buffers.cpp` recognises these nodes.
Value extend_cache(Builder& b, Value past, Value x, Value kept, const Dim& capacity) {
  const Shape shape = {x.dim(0), x.dim(2), capacity, x.dim(3)};
  const Value slot = b.arange(capacity, 2, 4);
  const Value fresh = b.add(Gather{shape, {0, kIndexed, 1, 3}}, {x, slot - kept});
  const Value rest = b.select(b.less(slot - kept, b.dim(x.dim(1))), fresh, 0);
  return past ? b.select(b.less(slot, kept), b.add(Gather{shape, {0, 1, kIndexed, 3}}, {past, slot}), rest) : rest;
}

/// Each query sees the keys of its row up to its entry in `positions`. A window counts the query's own key, so one of 0
/// holds nothing.
Value grouped_mask(Builder& b, const Call& node, const Attending& attending, Value positions, Value lengths) {
  const Value key = b.arange(attending.keys.dim(1), 3, 4);
  Value is_visible = b.less_equal(key, node.flag("causal", true) ? b.min(positions, lengths - 1) : lengths - 1);
  if (const int64_t window = node.integer("local_window_size", -1); window >= 0)
    is_visible = is_visible & b.less(positions - key, b.dim(std::min(window, kAnyOffset.max)));
  return additive_mask(b, is_visible, attending.queries.dtype(), kMinusInfinity);
}

/// A sink is one more score in each row, whose share goes to no value.
Value attend_with_sink(Builder& b, const Call& node, const Attending& attending) {
  const Value scores = attending.masked(b, soft_cap(b, attending.scores(b), node.real("softcap", 0)));
  if (node.integer("smooth_softmax", 0) != 1 && !node.has_input(11))
    return attending.weigh_values(b, b.add(Softmax{3, true}, {scores}));
  const Value sink =
      node.has_input(11) ? b.along_axis(b.cast(node.input(11), scores.dtype()), 1, 4) : b.scalar(0, scores.dtype());
  const Value largest = b.max(b.reduce(Combine::kMax, scores, {3}), sink);
  const Value shares = b.exp(scores - largest);
  return attending.weigh_values(b, shares / (b.sum(shares, {3}) + b.exp(sink - largest)));
}

/// In a first prompt, every row counts on from the very first of the `given` positions.
Value given_positions(Builder& b, Value given, Value is_first, const Dim& length) {
  require_rank(given, 2, "position_ids");
  const Value token = b.arange(length);
  const Value first = b.take(flatten(as_i64(given)), b.dim(0), 0);
  return b.select(is_first, first + token, checked_slice(as_i64(given), 1, 0, length));
}

Values group_query_attention(Builder& b, const Call& node) {
  const bool is_quantized = node.word("k_quant_type", "NONE") != "NONE" || node.word("v_quant_type", "NONE") != "NONE";
  refuse(is_quantized || node.has_input(12) || node.has_input(13), "a quantised cache");
  refuse(node.has_input(16), "query_seqlens");
  refuse(node.wants_output(3) || node.flag("sliding_window_cache"), "qk_output or sliding_window_cache");
  Values parts = grouped_heads(b, node);
  for (const int i : {0, 1}) {
    if (!node.has_input(14 + i)) continue;
    const double epsilon = node.real(i == 0 ? "q_norm_epsilon" : "k_norm_epsilon", node.real("qk_norm_epsilon", 1e-6F));
    parts[i] = scale_and_shift(b, b.add(RmsNorm{{3}, epsilon}, {parts[i]}), node.input(14 + i), {});
  }
  const Dim length = parts[0].dim(1);
  const Dim total = read_dim(b, node.input(6));
  // A first prompt may be padded on the right; later, each row has its own number of earlier entries.
  const Value lengths = b.reshape(as_i64(node.input(5)), {parts[0].dim(0), 1, 1, 1}) + 1;
  const Value is_first = b.equal(b.dim(total), b.dim(length));
  const Value earlier = b.select(is_first, 0, b.max(lengths - b.dim(length), 0));
  const Value positions = earlier + b.arange(length, 2, 4);
  // A layer that shares another's cache brings no keys, and finds those of its queries there.
  const Dim added = parts[1].dim(1);
  if (added != length)
    b.require_equal(added, length * min(added, 1), "there are {} new keys, but the queries need {}, or none");
  const Value kept = earlier + b.dim(length - added);
  if (node.flag("do_rotary")) {
    const Value all =
        node.has_input(9) ? given_positions(b, node.input(9), is_first, length) : b.squeeze(positions, {1, 3});
    for (const int i : {0, 1}) {
      const Value rows = b.slice(all, 1, 0, min(parts[i].dim(1), length));
      parts[i] = rotate(b, parts[i], checked_take(b, node.input(7), rows, 0), checked_take(b, node.input(8), rows, 0),
                        node.flag("rotary_interleaved"));
    }
  }
  const Dim capacity = node.has_input(3) ? max(node.input(3).dim(2), total) : total;
  const Value keys = extend_cache(b, node.optional_input(3), parts[1], kept, capacity);
  const Value values = extend_cache(b, node.optional_input(4), parts[2], kept, capacity);
  Attending attending{parts[0], swap_heads(b, keys), swap_heads(b, values), given_scale(node)};
  attending.add_mask(b, grouped_mask(b, node, attending, positions, lengths));
  if (node.has_input(10))
    attending.add_mask(b, b.pad(node.input(10), Shape(4, 0), {0, 0, 0, capacity - node.input(10).dim(3)}, 0));
  const bool is_plain = node.real("softcap", 0) <= 0 && node.integer("smooth_softmax", 0) != 1 && !node.has_input(11);
  return {merge_heads(b, is_plain ? attending.attend(b) : attend_with_sink(b, node, attending)), keys, values};
}

Value fused_rotary_embedding(Builder& b, const Call& node) {
  const Value x = node.input(0);
  const int64_t heads = node.integer("num_heads", 0);
  const Value split =
      x.rank() == 4 ? swap_heads(b, x)
                    : split_heads(b, x, heads > 0 ? heads : floor_div(x.dim(2), max(node.input(2).dim(1) * 2, 1)));
  // A single position is that of the first token.
  const Value given = as_i64(node.input(1));
  const Value rows = given.rank() == 2 ? given : as_scalar(given) + b.arange(split.dim(1), 1, 2);
  const int64_t rotated = node.integer("rotary_embedding_dim", 0);
  const auto table = [&](int index) {
    const Value whole = node.input(index);
    return checked_take(b, b.slice(whole, 1, 0, rotated > 0 ? min(whole.dim(1), rotated / 2) : whole.dim(1)), rows, 0);
  };
  const Value result = rotate(b, split, table(2), table(3), node.flag("interleaved"));
  return x.rank() == 4 ? swap_heads(b, result) : merge_heads(b, result);
}

}  // namespace

Operators fused_attention_operators() {
  return {
      {"Attention", projected_attention, "Not `do_rotary` or a mask of rank 4."},
      {"DecoderMaskedMultiHeadAttention", decoder_masked_attention},
      {"GroupQueryAttention", group_query_attention,
       "Not a quantised or sliding cache, `query_seqlens` or `output_qk`."},
      {"MultiHeadAttention", multi_head_attention},
      {"QAttention", quantized_attention, "Not `do_rotary`, a shared cache buffer or a mask of rank 4."},
      {"RotaryEmbedding", fused_rotary_embedding},
  };
}

}  // namespace temper::onnx

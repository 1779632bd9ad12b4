// The plugins from which TensorRT's demo builds BERT.
#include <cmath>
#include <limits>
#include <numbers>

#include "import/built_in_plugins.h"
#include "import/layers/formulas.h"
#include "import/onnx/shape_math.h"
#include "import/tensorrt/operands.h"
#include "ir/checks.h"

namespace temper {
namespace {

using onnx::joined;
using onnx::require_rank;

/// They take [sequence, batch, hidden, 1, 1], or with packed sequences [tokens, hidden, 1, 1].
int hidden_axis(Value x) {
  require_rank(x, 3, 5, "the input");
  return x.rank() == 4 ? 1 : 2;
}

Value plus_bias_field(const Layer& layer, Value x) {
  return layer.fields.reals("bias").empty() ? x : x + field_along(layer, x, hidden_axis(x), "bias");
}

Values gelu_plugin(const Layer& layer) {
  const Value x = plus_bias_field(layer, any_precision_input(layer));
  const Value wide = layer.b.at_least_f32(x);
  const Value inner = (wide + wide * wide * wide * 0.044715) * std::sqrt(2 / std::numbers::pi);
  return {layer.b.cast(wide * 0.5 * (layer.b.tanh(inner) + 1), x.dtype())};
}

Values skip_layer_norm(const Layer& layer) {
  const Value sum = plus_bias_field(layer, any_precision_input(layer) + layer.input(1));
  const int axis = hidden_axis(sum);
  if (layer.fields.has("ld"))
    layer.b.require_equal(layer.fields.count("ld"), sum.dim(axis), "ld is {}, but the hidden size is {}");
  const Value x = layer.b.add(LayerNorm{{axis}, std::numeric_limits<float>::epsilon()}, {sum});
  return {x * field_along(layer, x, axis, "gamma") + field_along(layer, x, axis, "beta")};
}

Values fully_connected(const Layer& layer) {
  Builder& b = layer.b;
  const Value x = any_precision_input(layer);
  const int axis = hidden_axis(x);
  const Dim width = layer.fields.count("out_dims");
  const Value weights = b.cast(floats(b, layer.fields.reals("W")), x.dtype());
  const Value rows = merge_axes(x, axis, x.rank());
  b.require_equal(weights.dim(0), rows.dim(axis) * width, "W has {} values, but the input and out_dims need {}");
  const Value product = b.matmul(rows, b.reshape(weights, {floor_div(weights.dim(0), width), width}));
  return {b.reshape(product, joined(product.shape(), Shape(x.rank() - 1 - axis, 1)))};
}

/// Sequences that lie end to end along one axis of tokens.
struct PackedSequences {
  /// Input 2 has where each sequence starts and where the last one ends. Input 3 is as long as any may be.
  PackedSequences(const Layer& layer, const Dim& tokens) : longest(layer.input(3, 1).dim(0)) {
    Builder& b = layer.b;
    const Value bounds = checked_index(b, onnx::as_i64(layer.input(2, 1)), 0, tokens);
    b.require_at_most(2, bounds.dim(0), "a sequence has {} bounds, but cu_seqlens has {}");
    const Dim count = bounds.dim(0) - 1;
    const Value ends = b.slice(bounds, 0, 1, count);
    starts = b.slice(bounds, 0, 0, count);
    lengths = checked_index(b, ends - starts, 0, longest);
    sequence_of_token = onnx::count_at_most(b, ends, b.arange(tokens));
    const Value is_in_one = b.less(sequence_of_token, b.dim(count));
    position_of_token = b.select(is_in_one, b.arange(tokens) - b.take(starts, sequence_of_token, 0), 0);
  }

  Dim longest;
  Value starts;
  Value lengths;
  Value sequence_of_token;
  Value position_of_token;
};

Value embedded(const Layer& layer, const std::string& table, Value indices) {
  Builder& b = layer.b;
  const Dim hidden = count_of(layer.fields.reals("bert_embeddings_layernorm_gamma"));
  b.require_at_most(1, hidden, "the norm needs at least {} scale, but has {}");
  const std::string field = text("bert_embeddings_{}_embeddings", table);
  const Value values = floats(b, layer.fields.reals(field));
  const Dim rows = floor_div(values.dim(0), hidden);
  b.require_equal(rows * hidden, values.dim(0), text("whole rows of {} have {{}} values, but it has {{}}", field));
  return checked_take(b, b.reshape(values, {rows, hidden}), indices, 0);
}

Value normalized_embeddings(const Layer& layer, Value words, Value positions) {
  constexpr double kEpsilonOfBert = 1e-12;
  Builder& b = layer.b;
  layer.fields.dismiss({"output_fp16", "full_mask", "mha_type_id"});
  const Value sum = embedded(layer, "word", words) + embedded(layer, "token_type", layer.input(1, words.rank())) +
                    embedded(layer, "position", positions);
  const int axis = sum.rank() - 1;
  const Value x = b.add(LayerNorm{{axis}, kEpsilonOfBert}, {sum});
  const Value y = x * field_along(layer, x, axis, "bert_embeddings_layernorm_gamma") +
                  field_along(layer, x, axis, "bert_embeddings_layernorm_beta");
  return b.unsqueeze(y, {axis + 1, axis + 2});
}

/// The second result is for `self_attention`: each sequence's length up to its first masked token, if it is not packed.
Values embedding_layer_norm(const Layer& layer) {
  Builder& b = layer.b;
  const std::string version = layer.fields.word("plugin_version", "1");
  if (version == "2" || version == "4") {
    const Value words = layer.input(0, 1);
    const PackedSequences packed(layer, words.dim(0));
    return {normalized_embeddings(layer, words, packed.position_of_token), b.scalar(0, DType::kF16)};
  }
  const Value words = layer.input(0, 2);
  const Value positions = b.arange(words.dim(0), 0, 2);
  const Value length = b.dim(words.dim(0));
  const Value stops = b.select(b.equal(layer.input(2, 2), 0), positions, length);
  const Value lengths = b.min(b.reduce(Combine::kMin, stops, {0}, KeepDims::kNo), length);
  return {normalized_embeddings(layer, words, positions), b.cast(b.unsqueeze(lengths, {1}), DType::kI32)};
}

/// From [batch, sequence, heads, 3, size] to [batch, sequence, heads, size]. Without `lengths`, all keys count.
Value attend_within(Value qkv, Value lengths) {
  Builder& b = qkv.builder();
  Values operands = {onnx::pick(qkv, 3, 0), onnx::pick(qkv, 3, 1), onnx::pick(qkv, 3, 2)};
  if (lengths) {
    const Value keep = b.less(b.arange(qkv.dim(1), 3, 4), b.along_axis(lengths, 0, 4));
    operands.push_back(b.select(keep, b.scalar(0, DType::kF32), -std::numeric_limits<double>::infinity()));
    operands.push_back(keep);
  }
  return b.add(Attention{1 / std::sqrt(static_cast<double>(qkv.dim(4).value()))}, operands);
}

Value attend_packed(const Layer& layer, Value qkv) {
  Builder& b = layer.b;
  layer.input(1);  // The mask is only a placeholder here.
  const PackedSequences packed(layer, qkv.dim(0));
  const Value offsets = b.arange(packed.longest, 1, 2);
  const Value is_token = b.unsqueeze(b.less(offsets, b.along_axis(packed.lengths, 0, 2)), {2, 3, 4});
  const Value padded = b.select(is_token, b.take(qkv, b.along_axis(packed.starts, 0, 2) + offsets, 0), 0);
  return b.add(Gather{{qkv.dim(0), qkv.dim(1), qkv.dim(3)}, {kIndexed, kIndexed, 1, 2}},
               {attend_within(padded, packed.lengths), b.along_axis(packed.sequence_of_token, 0, 3),
                b.along_axis(packed.position_of_token, 0, 3)});
}

/// Each head's query, key and value lie side by side.
Values self_attention(const Layer& layer) {
  Builder& b = layer.b;
  layer.fields.dismiss({"dq_probs", "use_int8_scale_max"});
  const Value x = any_precision_input(layer);
  const int axis = hidden_axis(x);
  const int64_t heads = layer.fields.count("num_heads");
  const int64_t hidden = layer.fields.count("hidden_size");
  if (heads < 1 || hidden < heads || hidden % heads != 0)
    fail(Code::kInvalidModel, "hidden_size is {}, which is no multiple of {} heads", hidden, heads);
  b.require_equal(x.dim(axis), Dim(hidden) * 3, "the input has {} values for each token, but hidden_size needs {}");
  Shape shape = x.shape();
  shape[axis] = hidden;
  const Value qkv = b.reshape(x, joined(onnx::sizes_between(shape, 0, axis), {heads, 3, hidden / heads}));

  const bool has_mask = layer.fields.flag("has_mask", false);
  if (layer.fields.flag("var_seqlen", false)) {
    require_rank(x, 4, 4, "a packed input");
    return {b.reshape(attend_packed(layer, qkv), shape)};
  }
  if (axis != 2) fail(Code::kInvalidModel, "the input is {}, but needs var_seqlen to be packed", x.type());
  const Value lengths = has_mask ? onnx::as_i64(onnx::flatten(layer.input(1))) : Value();
  if (has_mask) b.require_equal(lengths.dim(0), x.dim(1), "the mask has {} lengths, but the batch is {}");
  return {b.reshape(b.move_axis(attend_within(b.move_axis(qkv, 0, 1), lengths), 0, 1), shape)};
}

}  // namespace

LayerTable bert_plugins() {
  return {
      {"CustomEmbLayerNormPluginDynamic", embedding_layer_norm},
      {"CustomFCPluginDynamic", fully_connected},
      {"CustomGeluPluginDynamic", gelu_plugin},
      {"CustomQKVToContextPluginDynamic", self_attention},
      {"CustomSkipLayerNormPluginDynamic", skip_layer_norm},
  };
}

}  // namespace temper

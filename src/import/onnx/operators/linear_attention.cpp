// The layers of linear-attention and state-space decoders, which carry a state of fixed size from token to token.
#include "import/layers/formulas.h"
#include "import/onnx/loops.h"
#include "import/onnx/operators.h"
#include "import/onnx/operators/attention.h"

namespace temper::onnx {
namespace {

/// The operands in f32, with the axes [batch, length, state head, ...].
struct LinearOperands {
  Value queries;  ///< [..., queries that read the state, key size]
  Value keys;     ///< [..., key size, 1]
  Value values;   ///< [..., 1, value size]
  Value decays;   ///< [..., key size or 1, 1], or null
  Value rates;    ///< [..., 1, 1], or null
};

LinearOperands read_linear_operands(Builder& b, const Call& node) {
  const int64_t query_heads = node.positive("q_num_heads");
  const int64_t key_heads = node.positive("kv_num_heads");
  const int64_t heads = node.integer("v_num_heads", 0) == 0 ? key_heads : node.positive("v_num_heads");
  if (query_heads % key_heads != 0 || heads % key_heads != 0 || (heads != key_heads && query_heads != key_heads)) {
    fail(Code::kInvalidModel, "{} query heads and {} value heads cannot share {} key heads", query_heads, heads,
         key_heads);
  }
  const auto by_head = [&](int index, const Dim& count) {
    const Value x = split_heads(b, b.cast(node.input(index), DType::kF32), count);
    b.require_equal(x.dim(0), node.input(0).dim(0), "one input has a batch of {}, and the queries of {}");
    b.require_equal(x.dim(1), node.input(0).dim(1), "one input has {} tokens, and the queries {}");
    return x;
  };
  const auto for_each_state = [&](Value x) {
    return merge_axes(tile(b.unsqueeze(x, {3}), 3, heads / key_heads), 2, 4);
  };
  const Value keys = for_each_state(by_head(1, key_heads));
  const Value queries = for_each_state(by_head(0, query_heads));
  LinearOperands operands{b.reshape(queries, {keys.dim(0), keys.dim(1), heads, query_heads / key_heads, keys.dim(3)}),
                          b.unsqueeze(keys, {4}), b.unsqueeze(by_head(2, heads), {3})};
  const std::string_view rule = node.choice("update_rule", {"gated_delta", "linear", "gated", "delta"});
  if (rule.starts_with("gated")) operands.decays = b.exp(b.unsqueeze(by_head(4, heads), {4}));
  if (rule.ends_with("delta")) operands.rates = b.unsqueeze(b.squeeze(by_head(5, 1), {2}), {3, 4});
  return operands;
}

// S <- decay * S;  S <- S + k (rate * (v - S' k))';  output = scale * q S
Values linear_attention(Builder& outer, const Call& node) {
  const LinearOperands all = read_linear_operands(outer, node);
  const Dim batch = all.keys.dim(0);
  const Dim length = all.keys.dim(1);
  const Shape state_shape = {batch, all.keys.dim(2), all.keys.dim(3), all.values.dim(4)};
  const Value first = node.has_input(3) ? node.input(3) : outer.full(state_shape, 0, node.input(0).dtype());
  require_rank(first, 4, "the past state");
  for (int axis = 0; axis < 4; ++axis)
    outer.require_equal(first.dim(axis), state_shape[axis], "the past state has a size {} where {} is needed");

  const auto step = [&](Builder& b, Value token, const Items& states) {
    const auto now = [&](Value x) { return b.take(x, token, 1); };
    Value state = states[0].tensor;
    if (all.decays) state = state * now(all.decays);
    Value written = now(all.values);
    if (all.rates) written = now(all.rates) * (written - b.sum(state * now(all.keys), {2}));
    state = b.reshape(state + now(all.keys) * written, state_shape);
    Trip trip{{state}, {b.matmul(now(all.queries), state)}};
    if (node.wants_output(2)) trip.collected.emplace_back(b.cast(state, first.dtype()));
    return trip;
  };
  const Value start = outer.reshape(outer.cast(first, DType::kF32), state_shape);
  const Trip last = build_loop(outer, {.max_trips = outer.dim(length), .unroll_up_to = 1}, {start}, step);

  const auto batch_first = [&](const Item& stack, const Shape& sizes) {
    return outer.move_axis(outer.reshape(stack.tensor, joined({length}, sizes)), 0, 1);
  };
  const Value read = batch_first(last.collected[0], {batch, all.keys.dim(2) * all.queries.dim(3) * all.values.dim(4)});
  const double scale = node.real("scale", 0);
  const Value output = scale != 0 ? read * scale : read * outer.rsqrt(size_as(outer, all.keys.dim(3), DType::kF32));
  return {outer.cast(output, node.input(0).dtype()), outer.cast(last.states[0].tensor, first.dtype()),
          node.wants_output(2) ? batch_first(last.collected[1], state_shape) : Value()};
}

Values causal_convolution(Builder& b, const Call& node) {
  const Value x = node.input(0);
  const Value weights = node.input(1);
  require_rank(x, 3, "the input");
  require_rank(weights, 3, "the tensor of weights");
  const auto channels = weights.dim(0).constant();
  if (!channels) fail(Code::kUnsupported, "the number of channels must be known when the engine is built");
  Window window = Window::plain(1);
  window.dilations[0] = node.positive("dilation", 1);
  const Dim history = (weights.dim(2) - 1) * window.dilations[0];
  const Value past = node.has_input(3) ? node.input(3) : b.full({x.dim(0), x.dim(1), history}, 0, x.dtype());
  require_rank(past, 3, "the past state");
  b.require_equal(past.dim(2), history, "the past state has {} samples, but the kernel needs {}");
  const Value samples = b.concat({past, x}, 2);
  // A convolution needs one whole window, which an empty input does not complete.
  window.pads_after[0] = provably(less(0, x.dim(2))) ? 0 : 1;
  const Value sums = b.add(Conv{window, *channels}, {b.to_channels_last(samples), b.to_channels_last(weights)});
  Value y = node.plus_input(b.slice(sums, 1, 0, x.dim(2)), 2);
  if (node.choice("activation", {"none", "silu", "swish"}) != "none")
    y = b.cast(b.at_least_f32(y) * b.sigmoid(b.at_least_f32(y)), y.dtype());
  return {b.to_channels_first(y), b.slice(samples, 2, x.dim(2), history)};
}

}  // namespace

Operators linear_attention_operators() {
  return {{"CausalConvWithState", causal_convolution}, {"LinearAttention", linear_attention}};
}

}  // namespace temper::onnx

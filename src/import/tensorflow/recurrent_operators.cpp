// The fused LSTM.
#include "import/tensorflow/operators.h"

namespace temper::tensorflow {
namespace {

/// The versions differ in their defaults and in the order of the gates in the weights.
enum class Version : bool { kFirst, kSecond };

/// One step, from the gates' sums [batch, 4 cells]. The results are in the order of the operator's outputs.
Values lstm_step(const Layer& layer, Version version, Value sums, Value cell) {
  Builder& b = sums.builder();
  const bool is_first = version == Version::kFirst;
  const Values gates = split_evenly(sums, 1, 4);
  const auto peek = [&](Value sum, int weights, Value state) {
    return layer.fields.flag("use_peephole", false) ? sum + state * layer.input(weights, 1) : sum;
  };
  const Value input = b.sigmoid(peek(gates[0], 5, cell));
  const Value candidate = b.tanh(gates[is_first ? 1 : 2]);
  const Value forget =
      b.sigmoid(peek(gates[is_first ? 2 : 1] + layer.fields.real("forget_bias", is_first ? 1 : 0), 6, cell));
  Value next = candidate * input + cell * forget;
  if (const double clip = layer.fields.real("cell_clip", is_first ? 3 : 0); clip > 0) next = b.clamp(next, -clip, clip);
  const Value output = b.sigmoid(peek(gates[3], 7, next));
  const Value squashed = b.tanh(next);
  return {input, next, forget, output, candidate, squashed, squashed * output};
}

/// Inputs: the number of steps, x [time, batch, width], the first cell and hidden states, the weights, the three
/// peepholes and the bias.
Values block_lstm(const Layer& layer, Version version) {
  Builder& b = layer.b;
  const Value x = layer.input(1, 3);
  const Values states = {layer.input(2, 2), layer.input(3, 2)};
  const Values weights = split(layer.input(4, 2), 0, {x.dim(2), states[1].dim(1)});
  const Value input_sums = b.matmul(x, weights[0]) + layer.input(8, 1);

  const std::unique_ptr<Builder> body = b.subgraph();
  const Value step = body->input("", {DType::kI64, {}});
  const Value cell = body->input("", states[0].type());
  const Value hidden = body->input("", states[1].type());
  const Value sums = body->take(body->local(input_sums), step, 0) + body->matmul(hidden, body->local(weights[1]));
  const Values results = lstm_step(layer, version, sums, cell);
  for (const Value output : {body->scalar(1, DType::kBool), results[1], results[6]}) body->output("", output);
  for (const Value output : results) body->output("", output);

  const Values stacks = b.add_loop(b.dim(x.dim(0)), b.scalar(1, DType::kBool), states, *body);
  const Value is_run = b.less(b.arange(x.dim(0), 0, 3), b.cast(layer.input(0, 0), DType::kI64));
  Values outputs;
  for (size_t i = states.size(); i < stacks.size(); ++i) {
    outputs.push_back(b.select(is_run, b.reshape(stacks[i], {x.dim(0), states[0].dim(0), states[0].dim(1)}), 0));
  }
  return outputs;
}

}  // namespace

LayerTable recurrent_operators() {
  return {{"BlockLSTM", [](const Layer& layer) { return block_lstm(layer, Version::kFirst); }},
          {"BlockLSTMV2", [](const Layer& layer) { return block_lstm(layer, Version::kSecond); }}};
}

}  // namespace temper::tensorflow

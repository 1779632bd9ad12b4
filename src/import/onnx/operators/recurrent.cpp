// RNN, GRU and LSTM: the input's projection for all steps at once, then the steps. Those of the usual cells are a
// `Recurrence`, and any others a loop.
#include "import/onnx/operators/recurrent.h"

#include "import/onnx/loops.h"
#include "import/onnx/operators.h"
#include "import/onnx/operators/activations.h"
#include "import/onnx/operators/quantization.h"
#include "ir/checks.h"
#include "ir/ops/recurrence.h"

namespace temper::onnx {
namespace {

constexpr int kLongestUnrolled = 32;

/// One direction of a layer.
struct Cell {
  const Call* node = nullptr;
  Dim hidden;
  Value weights;  ///< [gates * hidden, hidden]
  Value bias;     ///< The recurrent one, unless it has gone into the projection.
  Value peepholes;
  std::vector<Activation> activations;

  Value gate(Value gates, int index, int count = 1) const {
    return gates.builder().slice(gates, gates.rank() - 1, hidden * index, hidden * count);
  }
  Value activate(Builder& b, int index, Value x) const {
    return activations[index](b, node->has("clip") ? b.clamp(x, -node->real("clip"), node->real("clip")) : x);
  }
};

/// From the projected input and the states to the next states, of which the first is the output.
using Step = Values (*)(Builder& b, const Cell& cell, Value x, const Values& states);

struct CellKind {
  int gate_count;
  int state_count;
  Names default_activations;
  Step step;
  std::optional<RecurrentCell> primitive;  ///< What it is with those activations.
};

Values plain_step(Builder& b, const Cell& cell, Value x, const Values& states) {
  return {cell.activate(b, 0, b.add(MatMul{}, {states[0], cell.weights}) + x)};
}

// The gates are in the order update, reset, candidate.
Values gru_step(Builder& b, const Cell& cell, Value x, const Values& states) {
  const Value h = states[0];
  const auto project = [&](Value from, int first, int count) {
    return b.add(MatMul{},
                 {from, cell.weights.builder().slice(cell.weights, 0, cell.hidden * first, cell.hidden * count)});
  };
  const bool resets_after = cell.node->flag("linear_before_reset");
  Value recurrent = project(h, 0, resets_after ? 3 : 2);
  if (cell.bias) recurrent = recurrent + cell.bias;
  const Value update = cell.activate(b, 0, cell.gate(x, 0) + cell.gate(recurrent, 0));
  const Value reset = cell.activate(b, 0, cell.gate(x, 1) + cell.gate(recurrent, 1));
  const Value carried = resets_after ? reset * cell.gate(recurrent, 2) : project(reset * h, 2, 1);
  return {(1 - update) * cell.activate(b, 1, cell.gate(x, 2) + carried) + update * h};
}

// The gates are in the order input, output, forget, cell.
Values lstm_step(Builder& b, const Cell& cell, Value x, const Values& states) {
  const Value gates = b.add(MatMul{}, {states[0], cell.weights}) + x;
  const auto opening = [&](int index, Value memory) {
    const Value sum = cell.gate(gates, index);
    return cell.activate(b, 0, cell.peepholes ? sum + cell.gate(cell.peepholes, index) * memory : sum);
  };
  const Value input = opening(0, states[1]);
  const Value forget = cell.node->flag("input_forget") ? 1 - input : opening(2, states[1]);
  const Value memory = forget * states[1] + input * cell.activate(b, 1, cell.gate(gates, 3));
  return {opening(1, memory) * cell.activations[2](b, memory), memory};
}

Value rounded_to_bytes(Builder& b, Value x) {
  const Quantized bytes = quantize_dynamically(b, x);
  return b.add(Dequantize{}, {bytes.values, bytes.scale, bytes.zero_point});
}

Values quantized_lstm_step(Builder& b, const Cell& cell, Value x, const Values& states) {
  return lstm_step(b, cell, x, {rounded_to_bytes(b, states[0]), states[1]});
}

/// The activations of all directions. Each takes as many of the alphas and betas as it has parameters.
std::vector<Activation> read_activations(const Call& node, const Names& defaults, int directions) {
  const Names names = node.words("activations").empty() ? defaults : node.words("activations");
  std::array parameters = {node.reals("activation_alpha"), node.reals("activation_beta")};
  std::vector<Activation> activations;
  for (int i = 0; i < count_of(defaults) * directions; ++i) {
    Activation& activation = activations.emplace_back(Activation::named(names[i % names.size()]));
    for (int which = 0; which < activation.parameter_count && !parameters[which].empty(); ++which) {
      activation.parameters[which] = parameters[which].front();
      parameters[which].erase(parameters[which].begin());
    }
  }
  return activations;
}

/// Reverses the first `lengths` steps of each row of [steps, batch, features].
Value backwards(Builder& b, Value x, Value lengths) {
  if (!lengths) return reversed(x, 0);
  const Value time = b.arange(x.dim(0), 0, 3);
  return b.add(Gather{x.shape(), {kIndexed, 1, 2}}, {x, b.select(b.less(time, lengths), lengths - 1 - time, time)});
}

/// All outputs, then the last states. Past a row's length the states stay unchanged and the output is zero.
Values run_steps(Builder& outer, const CellKind& kind, const Cell& cell, Value projected, Value lengths,
                 const Items& first) {
  const LoopLimits limits{.max_trips = outer.dim(projected.dim(0)), .unroll_up_to = kLongestUnrolled};
  const Trip last = build_loop(outer, limits, first, [&](Builder& b, Value time, const Items& items) {
    Values states;
    for (const Item& item : items) states.push_back(item.tensor);
    const Value x = time.dims() ? pick(projected, 0, time.dims()->front()) : b.take(projected, time, 0);
    const Values next = kind.step(b, cell, x, states);
    if (!lengths) return Trip{{next.begin(), next.end()}, {next[0]}};
    const Value is_running = b.less(time, lengths);
    Trip trip{.collected = {b.select(is_running, next[0], 0)}};
    for (int i = 0; i < count_of(next); ++i) trip.states.emplace_back(b.select(is_running, next[i], states[i]));
    return trip;
  });
  Values results = {last.collected[0].tensor};
  for (const Item& state : last.states) {  // A row of length 0 ends with zeros, as in ONNX Runtime.
    results.push_back(lengths ? outer.select(outer.less(0, lengths), state.tensor, 0) : state.tensor);
  }
  return results;
}

/// The primitive that computes this direction, if there is one and it is the better choice.
std::optional<Recurrence> as_recurrence(const Call& node, const CellKind& kind, const Cell& cell, Value x) {
  // Past this many multiplications in a step, a loop around a tuned GEMM gains more than returning to the host costs.
  constexpr double kLargestStep = 0x1p31;
  const auto hidden = static_cast<double>(cell.hidden.constant().value_or(0));
  if (!kind.primitive || hidden == 0 || x.dtype() == DType::kF64 || node.has("clip") || node.flag("input_forget") ||
      cell.peepholes || x.dim(0).constant().value_or(INT64_MAX) <= kLongestUnrolled ||
      static_cast<double>(x.dim(1).constant().value_or(1)) * kind.gate_count * hidden * hidden > kLargestStep ||
      (kind.primitive == RecurrentCell::kGru && !node.flag("linear_before_reset"))) {
    return std::nullopt;
  }
  const Names names = node.words("activations");
  const auto repeats = [&](const Names& usual) {
    for (size_t i = 0; i < names.size(); ++i)
      if (names[i] != usual[i % usual.size()]) return false;
    return names.size() % usual.size() == 0;
  };
  if (repeats(kind.default_activations)) return Recurrence{*kind.primitive};
  if (kind.primitive == RecurrentCell::kTanh && repeats({"Relu"})) return Recurrence{RecurrentCell::kRelu};
  return std::nullopt;
}

/// As `run_steps`. The states are carried in f32. They run on past a row's length, where nothing reads them.
Values run_recurrence(Builder& b, const Recurrence& op, const Cell& cell, Value projected, Value lengths,
                      const Items& first) {
  Values parts;
  for (const Item& state : first) parts.push_back(b.at_least_f32(state.tensor));
  const Value start = b.concat(parts, 1);
  const Value bias = cell.bias ? b.at_least_f32(cell.bias) : b.full({projected.dim(2)}, 0, DType::kF32);
  const Value states = b.add(op, {b.at_least_f32(projected), b.at_least_f32(cell.weights), bias, start});
  const Dim steps = states.dim(0);
  const Value ends = lengths ? b.min(lengths, b.dim(steps)) : b.dim(steps);
  Value last = b.add(Gather{start.shape(), {kIndexed, 0, 1}}, {states, ends - 1});
  last = b.select(b.less(0, b.dim(steps)), last, start);
  Values results = {cell.gate(states, 0)};
  if (lengths) {
    results[0] = b.select(b.less(b.arange(steps, 0, 3), lengths), results[0], 0);
    last = b.select(b.less(0, lengths), last, 0);
  }
  for (int i = 0; i < op.state_count(); ++i) results.push_back(cell.gate(last, i));
  for (Value& result : results) result = b.cast(result, projected.dtype());
  return results;
}

/// `x` is [steps, batch, features].
Values run_direction(Builder& b, const Call& node, const CellKind& kind, Value x, int direction, int directions) {
  const auto own = [&](int input, const Shape& shape, Value whole = {}) {
    if (!whole) whole = node.input(input);
    require_rank(whole, count_of(shape) + 1, text("input {}", input));
    for (int axis = 0; axis < whole.rank(); ++axis) {
      b.require_equal(whole.dim(axis), joined({directions}, shape)[axis],
                      text("input {} has size {{}} on axis {}, but needs {{}}", input, axis));
    }
    return b.reshape(pick(whole, 0, direction), shape);
  };
  Cell cell{&node, node.input(2).dim(2)};
  const Dim width = cell.hidden * kind.gate_count;
  cell.weights = own(2, {width, cell.hidden});
  node.require_agrees("hidden_size", cell.hidden);
  if (kind.state_count == 2 && node.has_input(7)) cell.peepholes = own(7, {cell.hidden * 3});
  const std::vector<Activation> activations = read_activations(node, kind.default_activations, directions);
  cell.activations.assign(activations.begin() + std::ssize(kind.default_activations) * direction, activations.end());

  Value projected = b.add(MatMul{}, {x, own(1, {width, x.dim(2)})});
  if (node.has_input(3)) {
    const Values biases = split_by_sizes(b, own(3, {width * 2}), 0, {width, width});
    if (kind.step == gru_step && node.flag("linear_before_reset")) cell.bias = biases[1];
    projected = projected + (cell.bias ? biases[0] : biases[0] + biases[1]);
  }
  Items first;
  for (int input = 5; input < 5 + kind.state_count; ++input) {
    const Shape shape = {x.dim(1), cell.hidden};
    first.emplace_back(node.has_input(input)
                           ? own(input, shape, b.move_axis(node.input(input), node.flag("layout") ? 1 : 0, 0))
                           : b.full(shape, 0, x.dtype()));
  }
  const Value lengths =
      node.has_input(4) ? b.reshape(checked_index(b, as_i64(node.input(4)), 0, x.dim(0)), {x.dim(1), 1}) : Value();
  const bool is_backwards = direction == 1 || node.word("direction", "") == "reverse";
  if (is_backwards) projected = backwards(b, projected, lengths);
  const std::optional<Recurrence> op = as_recurrence(node, kind, cell, x);
  Values results = op ? run_recurrence(b, *op, cell, projected, lengths, first)
                      : run_steps(b, kind, cell, projected, lengths, first);
  if (is_backwards) results[0] = backwards(b, results[0], lengths);
  return results;
}

Values recurrent(Builder& b, const Call& node, const CellKind& kind) {
  require_rank(node.input(0), 3, "the input");
  const bool is_batch_first = node.flag("layout");
  const Value x = b.move_axis(node.input(0), is_batch_first ? 1 : 0, 0);
  const int directions = node.choice("direction", {"forward", "reverse", "bidirectional"}) == "bidirectional" ? 2 : 1;
  std::vector<Values> parts(1 + kind.state_count);
  for (int direction = 0; direction < directions; ++direction) {
    const Values results = run_direction(b, node, kind, x, direction, directions);
    for (int i = 0; i < count_of(parts); ++i) parts[i].push_back(b.unsqueeze(results[i], {i == 0 ? 1 : 0}));
  }
  Values outputs;
  for (int i = 0; i < count_of(parts); ++i) {
    const int direction_axis = i == 0 ? 1 : 0;
    const Value output = b.concat(parts[i], direction_axis);
    outputs.push_back(is_batch_first ? b.move_axis(output, direction_axis + 1, 0) : output);
  }
  return outputs;
}

Values rnn(Builder& b, const Call& node) {
  return recurrent(b, node, {1, 1, {"Tanh"}, plain_step, RecurrentCell::kTanh});
}
Values gru(Builder& b, const Call& node) {
  return recurrent(b, node, {3, 1, {"Sigmoid", "Tanh"}, gru_step, RecurrentCell::kGru});
}
Values lstm(Builder& b, const Call& node) {
  return recurrent(b, node, {4, 2, {"Sigmoid", "Tanh", "Tanh"}, lstm_step, RecurrentCell::kLstm});
}

}  // namespace

Values dynamic_quantize_lstm(Builder& b, const Call& node) {
  Items inputs = node.items();
  inputs[0] = rounded_to_bytes(b, node.input(0));
  for (const int index : {1, 2}) {
    // The weights are [directions, inputs, gates], with parameters for each direction and maybe for each gate.
    require_rank(node.input(index), 3, "a tensor of weights");
    const auto parameter = [&](Value x) { return b.unsqueeze(x, x.rank() == 1 ? Axes{1, 2} : Axes{2}); };
    const Value weights = b.cast(b.transpose(node.input(index), {0, 2, 1}), DType::kF32);
    inputs[index] =
        (weights - b.cast(parameter(node.input(7 + 2 * index)), DType::kF32)) * parameter(node.input(6 + 2 * index));
  }
  return recurrent(b, node.with_inputs(inputs), {4, 2, {"Sigmoid", "Tanh", "Tanh"}, quantized_lstm_step, std::nullopt});
}

Operators recurrent_operators() { return {{"GRU", gru}, {"LSTM", lstm}, {"RNN", rnn}}; }

}  // namespace temper::onnx

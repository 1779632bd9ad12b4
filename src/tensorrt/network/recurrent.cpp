// The RNN layer of releases before 10, as ONNX's LSTM, GRU or RNN for each of its levels.
#include "tensorrt/network/emitter.h"

namespace temper::tensorrt {
namespace {

/// In ONNX's order.
std::vector<RNNGateType> gates_of(RNNOperation operation) {
  using enum RNNGateType;
  if (operation == RNNOperation::kLSTM) return {kINPUT, kOUTPUT, kFORGET, kCELL};
  if (operation == RNNOperation::kGRU) return {kUPDATE, kRESET, kHIDDEN};
  return {kINPUT};
}

class RecurrentStack {
 public:
  explicit RecurrentStack(Emitter& e)
      : e_(e),
        settings_(e.settings<IRNNv2Layer>()),
        size_(settings_.getHiddenSize()),
        directions_(settings_.getDirection() == RNNDirection::kBIDIRECTION ? 2 : 1),
        given_(e.for_each_item(e.in(0))) {
    if (settings_.getLayerCount() < 1 || size_ < 1)
      fail(Code::kInvalidArgument, "it has {} layers of size {}", settings_.getLayerCount(), size_);
    const int rank = given_.rank();
    if (rank - e.batch_axes < 2 || given_.shape[rank - 2] != settings_.getMaxSeqLength() || given_.shape.back() < 1) {
      fail(Code::kInvalidArgument, "its input is {}, but must end in {} steps of a fixed size",
           shape_text(given_.shape), settings_.getMaxSeqLength());
    }
  }

  Operands lower() {
    const int64_t steps = settings_.getMaxSeqLength();
    const int64_t all_states = directions_ * settings_.getLayerCount();
    Operand x = sequences_second(given_, steps, given_.shape.back());
    Operand lengths;
    if (e_.has(IRNNv2Layer::kLengths))
      lengths = e_.cast(e_.reshape(e_.for_each_item(e_.in(IRNNv2Layer::kLengths)), e_.list({-1})), DType::kI32);
    const int state_count = settings_.getOperation() == RNNOperation::kLSTM ? 2 : 1;
    std::vector<Operands> last_states(state_count);
    for (int level = 0; level < settings_.getLayerCount(); ++level) {
      Operands inputs = parameters(level, x);
      inputs.insert(inputs.begin(), x);
      inputs.push_back(lengths);
      for (int state = 0; state < state_count; ++state) inputs.push_back(first_state(1 + state, level));
      const Operands results = run_level(inputs, 1 + state_count);
      x = e_.reshape(e_.transpose(results[0], {0, 2, 1, 3}), e_.list({steps, -1, directions_ * size_}));
      for (int state = 0; state < state_count; ++state) last_states[state].push_back(results[1 + state]);
    }
    Operands outputs = {sequences_first(x, steps, directions_ * size_)};
    for (const Operands& levels : last_states) outputs.push_back(sequences_first(stack(levels, 0), all_states, size_));
    return outputs;
  }

 private:
  /// From [..., rows, columns] to [rows, sequences, columns], and back.
  Operand sequences_second(const Operand& x, int64_t rows, int64_t columns) {
    return e_.transpose(e_.reshape(x, e_.list({-1, rows, columns})), {1, 0, 2});
  }
  Operand sequences_first(const Operand& x, int64_t rows, int64_t columns) {
    const Operand shape = e_.join_lists({e_.sizes(given_, 0, given_.rank() - 2), e_.list({rows, columns})});
    return e_.reshape(e_.transpose(x, {1, 0, 2}), shape);
  }

  Operand stack(const Operands& parts, int axis) { return e_.op("Concat", parts, {{"axis", axis}}); }

  Operand first_state(int input, int level) {
    if (!e_.has(input)) return {};
    const Operand all = sequences_second(e_.cast(e_.for_each_item(e_.in(input)), given_.dtype),
                                         directions_ * settings_.getLayerCount(), size_);
    return e_.op("Slice", {all, e_.list({level * directions_}), e_.list({(level + 1) * directions_})});
  }

  Operand filled(double value, const Sizes& shape) {
    return e_.op("Expand", {e_.scalar(value, given_.dtype), e_.list(shape)});
  }

  Operand stored(const Weights& weights, const Sizes& shape, const std::string& role) {
    if (weights.count == 0 && e_.lowering.is_scratch()) return filled(0, shape);  // Shapes are asked for early.
    const Tensor values = tensor_of(weights, shape, "its " + role);
    return e_.cast(e_.lowering.add_weights(values, weights.values, e_.layer->name + " " + role), given_.dtype);
  }

  /// W, R and B.
  Operands parameters(int level, const Operand& x) {
    const bool skips_input = level == 0 && settings_.getInputMode() == RNNInputMode::kSKIP;
    if (skips_input && x.shape[2] != size_)
      fail(Code::kInvalidArgument, "it skips the product of its input, whose size is {} and not {}", x.shape[2], size_);
    std::vector<Operands> by_direction(3);
    for (int index = level * static_cast<int>(directions_); index < (level + 1) * directions_; ++index) {
      Operands biases;
      for (const bool is_w : {true, false}) {
        Operands matrices;
        for (const RNNGateType gate : gates_of(settings_.getOperation())) {
          const std::string name = text("{}{} of gate {}", is_w ? "W" : "R", index, static_cast<int>(gate));
          const Sizes shape = {1, size_, is_w ? x.shape[2] : size_};
          matrices.push_back(is_w && skips_input ? e_.unsqueeze(e_.op("EyeLike", {filled(0, {size_, size_})}), {0})
                                                 : stored(settings_.getWeightsForGate(index, gate, is_w), shape, name));
          const Weights bias = settings_.getBiasForGate(index, gate, is_w);
          biases.push_back(bias.count == 0 ? filled(0, {1, size_}) : stored(bias, {1, size_}, "bias for " + name));
        }
        by_direction[is_w ? 0 : 1].push_back(stack(matrices, 1));
      }
      by_direction[2].push_back(stack(biases, 1));
    }
    return {stack(by_direction[0], 0), stack(by_direction[1], 0), stack(by_direction[2], 0)};
  }

  Operands run_level(const Operands& inputs, int output_count) {
    Attributes attributes = {{"hidden_size", size_}, {"direction", directions_ == 2 ? "bidirectional" : "forward"}};
    const RNNOperation operation = settings_.getOperation();
    if (operation == RNNOperation::kGRU) attributes.emplace("linear_before_reset", 1);
    if (operation == RNNOperation::kRELU)
      attributes.emplace("activations", std::vector<std::string>(directions_, "Relu"));
    return e_.ops(output_count, entry_for(operation, {"RNN", "RNN", "LSTM", "GRU"}), inputs, attributes);
  }

  Emitter& e_;
  const IRNNv2Layer& settings_;
  int64_t size_;
  int64_t directions_;
  Operand given_;
};

}  // namespace

LowerTable recurrent_layers() {
  return {{LayerType::kRNN_V2, [](Emitter& e) { return RecurrentStack(e).lower(); }}};
}

}  // namespace temper::tensorrt

// Writing one layer as ONNX's operators.
//
// With an implicit batch every lowered tensor has the batch as its first axis, which has size 1 in a constant.
#pragma once

#include "tensorrt/network/lowering.h"

namespace temper::tensorrt {

using Operands = std::vector<Operand>;
using Attributes = Network::Attributes;

class Emitter {
 public:
  /// `stem` names the operators.
  Emitter(Lowering& into, std::string stem, const LayerState* of = nullptr);

  template <class Layer>
  const Layer& settings() const {
    return layer->as<Layer>();
  }
  bool has(int input) const { return layer->has_input(input); }
  /// Where types are weak, 16-bit floats are widened: the build's precision decides how they are computed with.
  Operand in(int input);
  /// An input of whole numbers that are the same for the whole batch, as i64.
  Operand integers(int input);
  /// The inputs from `first` on, in one type.
  Operands alike(int first = 0);
  Operands alike(Operands operands);

  /// An axis that the user gave, among those of `x` and `extra` more.
  int axis(int64_t given, const Operand& x, int extra = 0) const;
  Sizes axes(uint32_t mask, const Operand& x) const;
  int one_axis(uint32_t mask, const Operand& x) const;
  void require_explicit_batch() const;

  Operand op(const std::string& name, const Operands& inputs, const Attributes& attributes = {});
  Operands ops(int count, const std::string& name, const Operands& inputs, const Attributes& attributes = {});
  /// In the type of `like`, if that is given. `role` completes the name under which it is refitted.
  Operand weights(const Weights& given, const Sizes& shape, WeightsRole role, const Operand* like = nullptr);
  Operand list(const Sizes& values);
  Operand scalar(double value, DType dtype);
  Operand integer(int64_t value);

  Operand cast(const Operand& x, DType dtype);
  Operand reshape(const Operand& x, const Operand& shape);
  Operand transpose(const Operand& x, const Sizes& order);
  Operand unsqueeze(const Operand& x, const Sizes& new_axes) { return op("Unsqueeze", {x, list(new_axes)}); }
  Operand squeeze(const Operand& x, const Sizes& old_axes) { return op("Squeeze", {x, list(old_axes)}); }
  Operand join_lists(const Operands& parts) { return op("Concat", parts, {{"axis", 0}}); }
  /// The sizes of the axes from `first` up to `end`, as a list.
  Operand sizes(const Operand& x, int first, int end);
  Operand size(const Operand& x, int at) { return element(op("Shape", {x}), at); }
  Operand element(const Operand& values, int index) { return op("Gather", {values, integer(index)}); }
  Operand count_up_to(const Operand& end) { return op("Range", {integer(0), end, integer(1)}); }
  /// A constant's copy for each item of an implicit batch. Anything else stays as it is.
  Operand for_each_item(const Operand& x);

  Lowering& lowering;
  const LayerState* const layer;
  const int batch_axes;  ///< 1 if the batch is implicit.

 private:
  std::string next_name();

  std::string stem_;
};

using LowerLayer = Operands (*)(Emitter&);
using LowerTable = std::map<LayerType, LowerLayer>;

LowerTable window_layers();
LowerTable arithmetic_layers();
LowerTable axis_layers();
LowerTable movement_layers();
LowerTable recurrent_layers();
LowerTable plugin_layers();

/// ONNX's number for the type.
int64_t element_code_of(DType dtype);
/// 0, 1, ... up to `count`.
Sizes in_order(int count, int first = 0);
/// As in the name under which a layer's weights are refitted: "conv1 KERNEL".
std::string role_name(WeightsRole role);

}  // namespace temper::tensorrt

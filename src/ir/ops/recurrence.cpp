#include "ir/ops/recurrence.h"

#include <array>

#include "ir/ops/rules.h"

namespace temper {

std::span<const std::string_view> enum_names(RecurrentCell /*cell*/) {
  static constexpr std::array<std::string_view, 4> kNames = {"tanh", "relu", "gru", "lstm"};
  return kNames;
}

Types Recurrence::infer(Inference& in) const {
  in.require_inputs(4, 4);
  const TensorType& x = in.input(0);
  require_rank(x, 3, "the input");
  require_rank(in.input(1), 2, "the tensor of weights");
  const Dim hidden = in.input(1).dim(1);
  if (hidden.constant().value_or(0) <= 0)
    fail(Code::kInvalidModel, "the hidden size is {}, but must be fixed and positive", hidden);
  const Dim width = hidden * gate_count();
  require_same_type(in, x, {DType::kF32, {x.dim(0), x.dim(1), width}}, "the input");
  require_same_type(in, in.input(1), {DType::kF32, {width, hidden}}, "the tensor of weights");
  require_same_type(in, in.input(2), {DType::kF32, {width}}, "the bias");
  require_same_type(in, in.input(3), {DType::kF32, {x.dim(1), hidden * state_count()}}, "the tensor of states");
  return {{DType::kF32, {x.dim(0), x.dim(1), hidden * state_count()}}};
}

}  // namespace temper

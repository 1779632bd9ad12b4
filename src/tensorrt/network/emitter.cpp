#include "tensorrt/network/emitter.h"

#include <algorithm>
#include <numeric>

namespace temper::tensorrt {
namespace {

std::vector<std::string> names_of(const Operands& operands) {
  std::vector<std::string> names;
  for (const Operand& operand : operands) names.push_back(operand.name);
  return names;
}

/// Where types are weak, operands take the latest of their types in this list.
int promotion_rank(DType dtype) {
  const auto order = {DType::kBool, DType::kU8, DType::kI8, DType::kI32, DType::kI64, DType::kF32};
  return static_cast<int>(std::ranges::find(order, dtype) - order.begin());
}

}  // namespace

Emitter::Emitter(Lowering& into, std::string stem, const LayerState* of)
    : lowering(into), layer(of), batch_axes(into.graph().has_implicit_batch() ? 1 : 0), stem_(std::move(stem)) {}

std::string Emitter::next_name() { return lowering.name_operator(stem_, layer); }

Operand Emitter::in(int input) {
  if (!has(input)) fail(Code::kInvalidArgument, "it has no input {}", input);
  const Operand x = lowering.operand(*layer->inputs[input]);
  return is_real(x.dtype) && !lowering.graph().is_strongly_typed() ? cast(x, DType::kF32) : x;
}

Operand Emitter::integers(int input) {
  const Operand x = cast(in(input), DType::kI64);
  return batch_axes == 0 ? x : element(x, 0);
}

Operands Emitter::alike(int first) {
  Operands operands;
  for (int input = first; input < std::ssize(layer->inputs); ++input) operands.push_back(in(input));
  return alike(operands);
}

Operands Emitter::alike(Operands operands) {
  const DType widest = std::ranges::max(operands, {}, [](const Operand& x) { return promotion_rank(x.dtype); }).dtype;
  for (Operand& x : operands) {
    if (x.dtype != widest && lowering.graph().is_strongly_typed() && (is_real(x.dtype) || is_real(widest))) {
      fail(Code::kInvalidArgument, "its inputs are {} and {}, but in a strongly typed network must have one type",
           dtype_name(x.dtype), dtype_name(widest));
    }
    x = cast(x, widest);
  }
  return operands;
}

int Emitter::axis(int64_t given, const Operand& x, int extra) const {
  const int count = x.rank() + extra - batch_axes;
  if (given < -count || given >= count) fail(Code::kInvalidArgument, "axis {} is not one of {} axes", given, count);
  return static_cast<int>(given < 0 ? given + count : given) + batch_axes;
}

Sizes Emitter::axes(uint32_t mask, const Operand& x) const {
  Sizes found;
  for (int bit = 0; bit < 32; ++bit)
    if ((mask >> bit & 1U) != 0) found.push_back(axis(bit, x));
  return found;
}

int Emitter::one_axis(uint32_t mask, const Operand& x) const {
  const Sizes found = axes(mask, x);
  if (found.size() != 1) fail(Code::kInvalidArgument, "its axes are {:#b}, but exactly one bit must be set", mask);
  return static_cast<int>(found[0]);
}

void Emitter::require_explicit_batch() const {
  if (batch_axes > 0) fail(Code::kUnsupported, "it needs a network with an explicit batch");
}

Operand Emitter::op(const std::string& name, const Operands& inputs, const Attributes& attributes) {
  return lowering.describe(lowering.network().add(name, names_of(inputs), attributes, next_name()));
}

Operands Emitter::ops(int count, const std::string& name, const Operands& inputs, const Attributes& attributes) {
  Operands results;
  for (const std::string& result :
       lowering.network().add_multiple(count, name, names_of(inputs), attributes, next_name()))
    results.push_back(lowering.describe(result));
  return results;
}

Operand Emitter::weights(const Weights& given, const Sizes& shape, WeightsRole role, const Operand* like) {
  const Tensor values = tensor_of(given, shape, "its " + role_name(role));
  const Operand stored = lowering.add_weights(values, given.values, text("{} {}", stem_, role_name(role)));
  return like != nullptr ? cast(stored, like->dtype) : stored;
}

// These are operators and not weights, so that they are not offered for refitting.
Operand Emitter::list(const Sizes& values) {
  const Tensor tensor = Tensor::empty(DType::kI64, {std::ssize(values)});
  std::ranges::copy(values, static_cast<int64_t*>(tensor.data()));
  return op("Constant", {}, {{"value", tensor}});
}

Operand Emitter::integer(int64_t value) { return op("Constant", {}, {{"value_int", value}}); }

Operand Emitter::scalar(double value, DType dtype) {
  return cast(op("Constant", {}, {{"value", Tensor::copy_of(DType::kF64, {}, &value)}}), dtype);
}

Operand Emitter::cast(const Operand& x, DType dtype) {
  return x.dtype == dtype ? x : op("Cast", {x}, {{"to", element_code_of(dtype)}});
}

Operand Emitter::reshape(const Operand& x, const Operand& shape) {
  return op("Reshape", {x, shape}, {{"allowzero", 1}});
}

Operand Emitter::transpose(const Operand& x, const Sizes& order) {
  return order == in_order(x.rank()) ? x : op("Transpose", {x}, {{"perm", order}});
}

Operand Emitter::sizes(const Operand& x, int first, int end) {
  return op("Shape", {x}, {{"start", first}, {"end", end}});
}

Operand Emitter::for_each_item(const Operand& x) {
  if (batch_axes == 0 || x.rank() == 0 || x.shape[0] != 1 || lowering.graph().inputs.empty()) return x;
  const Operand batch = sizes(lowering.operand(*lowering.graph().inputs.front()), 0, 1);
  return op("Expand", {x, join_lists({batch, sizes(x, 1, x.rank())})});
}

int64_t element_code_of(DType dtype) {
  // In the order of `DType`.
  constexpr int64_t kCodes[] = {1, 10, 16, 11, 3, 5, 6, 7, 2, 4, 12, 13, 9, 17, 18, 19, 20, 24, 23, 22, 21, 26, 25};
  return kCodes[static_cast<size_t>(dtype)];
}

Sizes in_order(int count, int first) {
  Sizes order(std::max(count, 0));
  std::iota(order.begin(), order.end(), first);
  return order;
}

std::string role_name(WeightsRole role) {
  return entry_for(role, {"KERNEL", "BIAS", "SHIFT", "SCALE", "CONSTANT", "ANY"});
}

}  // namespace temper::tensorrt

#include "import/layers/layer.h"

#include <cmath>

#include "ir/checks.h"
#include "support/hash.h"
#include "support/tensors.h"

namespace temper {

Values Layer::all_inputs() const {
  Values all;
  for (int index = 0; index < input_count(); ++index) all.push_back(input(index));
  return all;
}

Value Layer::input(int index) const {
  if (index < 0 || index >= input_count() || !inputs[index]) {
    fail(Code::kInvalidModel, "input {} is missing: the layer has {}", index, inputs.size());
  }
  inputs_read->insert(index);
  return inputs[index];
}

Value Layer::input(int index, int rank) const {
  const Value x = input(index);
  if (x.rank() != rank) fail(Code::kInvalidModel, "input {} must have rank {}, but is {}", index, rank, x.type());
  return x;
}

Ints Layer::constant_ints(int index) const {
  const std::optional<std::vector<Dim>> known = input(index).dims();
  const std::optional<Ints> values = known ? static_sizes(*known) : std::nullopt;
  if (!values) fail(Code::kUnsupported, "input {} must be integers that are known when the model is built", index);
  return *values;
}

int64_t Layer::constant_int(int index) const {
  const Ints values = constant_ints(index);
  if (values.size() != 1)
    fail(Code::kInvalidModel, "input {} must be one integer, but is {}", index, bracketed(values));
  return values[0];
}

std::vector<Dim> Layer::sizes(int index, int count) const {
  std::vector<Dim> values = b.to_dims(input(index));
  if (count_of(values) != count) {
    fail(Code::kInvalidModel, "input {} must have {} elements, but is {}", index, count, input(index).type());
  }
  return values;
}

LayerFunction find_in(const LayerTable& table, std::string_view type) {
  const auto found = table.find(type);
  return found != table.end() ? found->second : nullptr;
}

LayerFunction scalar_layer(ScalarOp op) {
  return [op](const Layer& layer) {
    Values operands;
    for (int i = 0; i < info(op).arity; ++i) operands.push_back(layer.input(i));
    if (op == ScalarOp::kDiv || op == ScalarOp::kRem) operands[1] = checked_divisor(layer.b, operands[1]);
    return Values{layer.b.map(op, operands)};
  };
}

LayerFunction unary_layer(Value (*function)(Value)) {
  return [function](const Layer& layer) { return Values{function(layer.input(0))}; };
}

LayerFunction formula(Value (*function)(const Layer&, Value)) {
  return [function](const Layer& layer) { return Values{function(layer, layer.input(0))}; };
}

DType dtype_field(const Fields& fields, const std::string& name, std::optional<DType> fallback) {
  if (fallback && !fields.has(name)) return *fallback;
  const std::optional<DType> dtype = parse_dtype(fields.word(name));
  if (!dtype) fail(Code::kUnsupported, "tensors of type {} are not supported", fields.word(name));
  return *dtype;
}

Tensor random_weights(std::string_view name, const Ints& shape, int64_t fan_in) {
  const double limit = std::sqrt(6 / std::max<double>(static_cast<double>(fan_in), 1));  // He's variance, 2 / fan_in.
  return random_tensor(DType::kF32, shape, hash_text(name), -limit, limit);
}

int resolve_axis(int64_t axis, int rank) {
  if (axis < -rank || axis >= rank) fail(Code::kInvalidModel, "there is no axis {} among {} axes", axis, rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

Axes resolve_axes(const Ints& axes, int rank) {
  Axes result;
  for (const int64_t axis : axes) result.push_back(resolve_axis(axis, rank));
  return result;
}

}  // namespace temper

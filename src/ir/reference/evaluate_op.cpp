#include <algorithm>

#include "ir/builder.h"
#include "ir/ops/paged_attention.h"
#include "ir/ops/run_count.h"
#include "ir/reference/evaluate.h"
#include "ir/reference/operators.h"
#include "support/tensors.h"

namespace temper {
namespace {

template <class T>
bool compute_as(const Op& op, const Tensors& inputs, const Types& results, const Bindings& bindings, Tensor& out) {
  if (!op.is<T>()) return false;
  out = Tensor::empty(results.at(0).dtype, evaluate(results.at(0).shape, bindings));
  if (out.element_count() > 0) reference::compute(*op.as<T>(), {inputs, out, bindings});
  return true;
}

template <class... Ops>
std::optional<Tensor> compute_any(const Op& op, const Tensors& inputs, const Types& results, const Bindings& bindings) {
  Tensor out;
  if ((compute_as<Ops>(op, inputs, results, bindings, out) || ...)) return out;
  return std::nullopt;
}

Tensors evaluate_expansion(const Op& op, const Tensors& inputs, const Bindings& bindings) {
  Builder b(Folding::kOff);  // Folding would call back into the evaluator.
  Values operands;
  for (const Tensor& input : inputs) operands.push_back(b.input("", type_of(input)));
  const auto* paged = op.as<PagedAttention>();
  for (const Value result : paged != nullptr ? paged->decompose(b, operands) : Values{op.expand(b, operands)})
    b.output("", result);
  return evaluate_graph(b.finish(), inputs, bindings);
}

int64_t scalar_of(const Tensor& x) { return to_ints(x).at(0); }

void read_dim(const ReadDim& op, int64_t value, Bindings& bindings) {
  const Interval bounds = op.symbol.bounds();
  if (value < bounds.min) fail(Code::kInvalidArgument, "a size is {}, but must be at least {}", value, bounds.min);
  if (value > bounds.max) fail(Code::kInvalidArgument, "a size is {}, but must be at most {}", value, bounds.max);
  bind_symbols({op.symbol}, {value}, bindings);
}

Tensors with_symbols_bound(Tensors tensors, const Types& types, Bindings& bindings) {
  for (size_t i = 0; i < tensors.size(); ++i) bind_symbols(types.at(i).shape, tensors[i].shape(), bindings);
  return tensors;
}

Tensor stack(const Tensors& slices, const TensorType& type, Bindings bindings) {
  if (slices.empty()) {
    for (const Dim& dim : type.shape)
      dim.for_each_symbol([&](const Atom& symbol) { bindings.emplace(symbol.name, 0); });
    Ints shape = evaluate(type.shape, bindings);
    shape.at(0) = 0;
    return Tensor::empty(type.dtype, shape);
  }
  Ints shape = slices[0].shape();
  shape.insert(shape.begin(), std::ssize(slices));
  Tensor out = Tensor::empty(type.dtype, shape);
  int64_t place = 0;
  for (const Tensor& slice : slices) {
    if (slice.shape() != slices[0].shape()) {
      fail(Code::kInvalidArgument, "a value that the loop collects changes its shape from {} to {}",
           bracketed(slices[0].shape()), bracketed(slice.shape()));
    }
    reference::copy_elements(slice, 0, 1, out, place, slice.element_count());
    place += slice.element_count();
  }
  return out;
}

Tensors run_loop(const Loop& op, const Tensors& inputs, const Types& results, Bindings& bindings) {
  const int64_t most_trips = scalar_of(inputs[0]);
  bool goes_on = scalar_of(inputs[1]) != 0;
  Tensors arguments(inputs.begin() + 1, inputs.end());  // The trip number takes the place of the condition.
  std::vector<Tensors> collected(results.size() - op.state_count);
  for (int64_t trip = 0; goes_on && trip < most_trips; ++trip) {
    arguments[0] = tensor_of_ints(DType::kI64, {}, {trip});
    const Tensors outputs = evaluate_graph(*op.body, arguments, bindings);
    goes_on = scalar_of(outputs[0]) != 0;
    std::copy_n(outputs.begin() + 1, op.state_count, arguments.begin() + 1);
    for (size_t i = 0; i < collected.size(); ++i) collected[i].push_back(outputs[1 + op.state_count + i]);
  }
  Tensors outputs =
      with_symbols_bound({arguments.begin() + 1, arguments.begin() + 1 + op.state_count}, results, bindings);
  for (const Tensors& slices : collected) outputs.push_back(stack(slices, results[outputs.size()], bindings));
  return with_symbols_bound(std::move(outputs), results, bindings);
}

}  // namespace

Tensors evaluate_op(const Op& op, const Tensors& inputs, const Types& results, Bindings& bindings) {
  if (const auto* constant = op.as<Constant>()) return {constant->value};
  if (const auto* reshape = op.as<Reshape>()) return {inputs[0].reshaped(evaluate(reshape->shape, bindings))};
  if (const auto* map = op.as<Map>()) {
    const Tensor& x = inputs[0];
    if (map->op == ScalarOp::kCast) return {convert(x, map->to)};
    if (map->op == ScalarOp::kBitcast) return {Tensor::view(map->to, x.shape(), x.data(), {}, {}, x.owner())};
  }
  if (auto out = compute_any<Dims, Iota, Map, Concat, Reindex, Transpose, Broadcast, Slice, Gather, Scatter, Reduce,
                             Scan, Sort, Suppress, Recurrence, ChooseTokens, MatMul, Conv, ConvTranspose, Pool>(
          op, inputs, results, bindings)) {
    return {std::move(*out)};
  }
  if (op.is_composite() || op.is<PagedAttention>()) return evaluate_expansion(op, inputs, bindings);
  if (const auto* read = op.as<ReadDim>()) {
    read_dim(*read, scalar_of(inputs[0]), bindings);
    return inputs;
  }
  if (op.is<RunCount>()) return {tensor_of_ints(DType::kI64, {}, {0})};
  if (const auto* choice = op.as<If>()) {
    const Graph& branch = scalar_of(inputs[0]) != 0 ? *choice->then_branch : *choice->else_branch;
    return with_symbols_bound(evaluate_graph(branch, {inputs.begin() + 1, inputs.end()}, bindings), results, bindings);
  }
  if (const auto* loop = op.as<Loop>()) return run_loop(*loop, inputs, results, bindings);
  if (const auto* step = op.as<Step>()) {
    return with_symbols_bound(evaluate_graph(*step->body, inputs, bindings), results, bindings);
  }
  fail(Code::kUnsupported, "the reference evaluator cannot run {}", op.name());
}

}  // namespace temper

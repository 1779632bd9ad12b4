#include "ir/folding.h"

#include <algorithm>

#include "ir/checks.h"
#include "ir/ops/plugin_call.h"
#include "ir/ops/run_count.h"
#include "ir/reference/evaluate.h"
#include "support/tensors.h"

namespace temper {
namespace {

using DimList = std::vector<Dim>;

// Larger results are left to the folding pass, which has a budget.
constexpr int64_t kMaxFoldedElements = 1024;

bool has_fixed_fields(const Op& op) {
  bool is_fixed = true;
  const auto look = [&](const Dim& dim) {
    SymbolNames names;
    add_symbols(dim, names);
    is_fixed &= names.empty();
  };
  op.read_fields([&](std::string_view, FieldRef field) {
    if (auto* const* dim = std::get_if<Dim*>(&field)) look(**dim);
    if (auto* const* dims = std::get_if<Shape*>(&field)) std::for_each((*dims)->begin(), (*dims)->end(), look);
    is_fixed &= !std::holds_alternative<GraphRef*>(field);
  });
  return is_fixed;
}

Tensor run(const Op& op, const Tensors& inputs, const TensorType& result) {
  Bindings none;
  return evaluate_op(op, inputs, {result}, none)[0];
}

/// Integer division rounds towards zero, which is the floor only while the signs are known to agree.
std::optional<Dim> truncating_div(const Dim& a, const Dim& b) {
  if (!provably(less_equal(0, b))) return std::nullopt;
  if (provably(less_equal(0, a))) return floor_div(a, b);
  return floor_div(max(a, 0), b) - floor_div(max(-a, 0), b);
}

/// Numbers the elements of operands, so that the evaluator can say where each one moves to.
class Tracer {
 public:
  Tensor label(Value x, const DimList& elements) {
    Ints labels;
    for (const Dim& element : elements) {
      labels.push_back(std::ssize(pool_));
      pool_.push_back(element);
    }
    return tensor_of_ints(DType::kI64, *static_sizes(x.shape()), labels);
  }

  DimList move(const Op& op, const Tensors& inputs, const Shape& shape) const {
    DimList result;
    for (const int64_t label : to_ints(run(op, inputs, {DType::kI64, shape}))) result.push_back(pool_.at(label));
    return result;
  }

 private:
  DimList pool_ = {0};  // What a gather reads from empty data.
};

std::optional<DimList> fold_map(const Map& map, const Values& inputs, const std::vector<DimList>& known,
                                const Shape& shape) {
  Tracer tracer;
  std::vector<DimList> operands;
  for (size_t i = 0; i < inputs.size(); ++i)
    operands.push_back(tracer.move(Broadcast{shape}, {tracer.label(inputs[i], known[i])}, shape));
  DimList result;
  for (size_t element = 0; element < operands[0].size(); ++element) {
    DimList arguments;
    for (const DimList& operand : operands) arguments.push_back(operand[element]);
    const std::optional<Dim> value = map_dims(map, inputs.back().dtype(), arguments);
    if (!value) return std::nullopt;
    result.push_back(*value);
  }
  return result;
}

std::optional<DimList> fold_full_reduction(const Reduce& reduce, DType dtype, const DimList& elements) {
  if (elements.empty()) return std::nullopt;
  std::optional<Dim> total = elements[0];
  for (size_t i = 1; i < elements.size() && total; ++i)
    total = map_dims({scalar_op(reduce.combine)}, dtype, {*total, elements[i]});
  return total ? std::optional(DimList{*total}) : std::nullopt;
}

/// How many of the first inputs an operator only moves; the rest are indices. Zero for one that computes.
int moved_input_count(const Op& op, int input_count) {
  if (op.is<Gather>()) return 1;
  if (const auto* scatter = op.as<Scatter>()) return scatter->combine == Combine::kReplace ? 2 : 0;
  const bool only_moves = op.is<Reshape>() || op.is<Concat>() || op.is<Reindex>() || op.is<Transpose>() ||
                          op.is<Broadcast>() || op.is<Slice>();
  return only_moves ? input_count : 0;
}

std::optional<DimList> fold_dims(const Op& op, const Values& inputs, const TensorType& result) {
  std::vector<DimList> known;
  for (const Value input : inputs) {
    std::optional<DimList> elements = input.dims();
    if (!elements) return std::nullopt;
    known.push_back(std::move(*elements));
  }
  if (const auto* map = op.as<Map>()) return fold_map(*map, inputs, known, result.shape);
  if (const auto* reduce = op.as<Reduce>(); reduce != nullptr && element_count(result.shape) == 1)
    return fold_full_reduction(*reduce, result.dtype, known[0]);

  const int moved = moved_input_count(op, count_of(inputs));
  if (moved == 0) return std::nullopt;
  Tracer tracer;
  Tensors labelled;
  for (int i = 0; i < count_of(inputs); ++i) {
    if (i >= moved && inputs[i].constant() == nullptr) return std::nullopt;
    labelled.push_back(i < moved ? tracer.label(inputs[i], known[i]) : *inputs[i].constant());
  }
  return tracer.move(op, labelled, result.shape);
}

/// A `Dim` does not wrap around, so only types that real sizes never overflow carry them.
bool carries_dims(DType dtype) { return dtype == DType::kI64 || dtype == DType::kI32 || dtype == DType::kBool; }

Op as_source(const Dims& dims) {
  const std::optional<Ints> values = static_sizes(dims.values);
  return values ? Op(Constant{tensor_of_ints(dims.dtype, dims.shape, *values)}) : Op(dims);
}

}  // namespace

std::optional<Dim> map_dims(const Map& map, DType operand_type, const DimList& x) {
  const bool is_bool = operand_type == DType::kBool;
  const auto if_bool = [&](const Dim& value) { return is_bool ? std::optional(value) : std::nullopt; };
  switch (map.op) {
    case ScalarOp::kNeg:
      return -x[0];
    case ScalarOp::kAbs:
      return max(x[0], -x[0]);
    case ScalarOp::kSign:
      return clamp(x[0], -1, 1);
    case ScalarOp::kAdd:
      return x[0] + x[1];
    case ScalarOp::kSub:
      return x[0] - x[1];
    case ScalarOp::kMul:
      return x[0] * x[1];
    case ScalarOp::kDiv:
      return truncating_div(x[0], x[1]);
    case ScalarOp::kRem:
      if (!provably(less(0, x[1]))) return std::nullopt;
      return floor_mod(max(x[0], 0), x[1]) - floor_mod(max(-x[0], 0), x[1]);
    case ScalarOp::kMax:
      return max(x[0], x[1]);
    case ScalarOp::kMin:
      return min(x[0], x[1]);
    case ScalarOp::kNot:
      return if_bool(1 - x[0]);
    case ScalarOp::kAnd:
      return if_bool(min(x[0], x[1]));
    case ScalarOp::kOr:
      return if_bool(max(x[0], x[1]));
    case ScalarOp::kXor:
      return if_bool(1 - one_if_equal(x[0], x[1]));
    case ScalarOp::kEqual:
      return one_if_equal(x[0], x[1]);
    case ScalarOp::kLess:
      return one_if_less(x[0], x[1]);
    case ScalarOp::kLessEqual:
      return 1 - one_if_less(x[1], x[0]);
    case ScalarOp::kSelect:
      return x[0] == 1 ? x[1] : x[0] == 0 ? x[2] : x[2] + x[0] * (x[1] - x[2]);
    case ScalarOp::kCast:
      return map.to == DType::kBool ? 1 - one_if_equal(x[0], 0) : x[0];
    default:
      return std::nullopt;
  }
}

std::optional<Op> fold(const Op& op, const Values& inputs, const TensorType& result) {
  if (const auto* dims = op.as<Dims>()) return as_source(*dims);
  if (op.is<Constant>() || op.is<ReadDim>() || op.is<PluginCall>() || op.is<RunCount>() || op.is_composite() ||
      is_check(op))
    return std::nullopt;
  const auto is_known = [](Value x) { return x.constant() != nullptr || x.produced_by<Dims>() != nullptr; };
  if (!std::all_of(inputs.begin(), inputs.end(), is_known)) return std::nullopt;
  const std::optional<Ints> sizes = static_sizes(result.shape);
  if (!sizes || !has_fixed_fields(op)) return std::nullopt;
  const int64_t count = checked_product(*sizes);

  if (std::all_of(inputs.begin(), inputs.end(), [](Value x) { return x.constant() != nullptr; })) {
    if (op.is<Reshape>()) return Constant{inputs[0].constant()->reshaped(*sizes)};
    // A large iota is better as an index than as a table.
    if (count > (op.is<Iota>() ? kMaxDimsElements : kMaxFoldedElements)) return std::nullopt;
    Tensors tensors;
    for (const Value input : inputs) tensors.push_back(*input.constant());
    return Constant{run(op, tensors, result)};
  }

  if (count > kMaxDimsElements || !carries_dims(result.dtype)) return std::nullopt;
  try {
    const std::optional<DimList> values = fold_dims(op, inputs, result);
    return values ? std::optional(as_source({result.dtype, *sizes, *values})) : std::nullopt;
  } catch (const Error&) {
    return std::nullopt;  // The expression overflowed or grew too large, so it is computed at run time.
  }
}

}  // namespace temper

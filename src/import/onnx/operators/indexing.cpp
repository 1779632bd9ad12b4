// Reading and writing at positions that are data.
#include "import/onnx/operators.h"
#include "ir/checks.h"

namespace temper::onnx {
namespace {

/// Every axis follows its own position, except for one that is indexed.
Axes indexed_along(int axis, int rank) {
  Axes from = axis_range(0, rank);
  from[axis] = kIndexed;
  return from;
}

Value gather(Builder& b, const Call& node) {
  const Value x = node.input(0);
  const int axis = node.axis(x.rank(), 0);
  const Value indices = from_start(node.input(1), x.dim(axis));
  // One fixed position is a slice, which passes see through.
  if (const auto dims = indices.rank() == 0 ? node.input(1).dims() : std::nullopt) {
    const Dim index = from_start(dims->front(), x.dim(axis));
    if (provably(less_equal(0, index)) && provably(less(index, x.dim(axis)))) return pick(x, axis, index);
    if (dims->front().is_constant()) {
      b.require_at_most(max(dims->front() + 1, -dims->front()), x.dim(axis),
                        "the index needs an axis of size {}, but it has {}");
      return pick(x, axis, index);
    }
  }
  return b.take(x, indices, axis);
}

Value gather_elements(Builder& b, const Call& node) {
  const Value x = node.input(0);
  const int axis = node.axis(x.rank(), 0);
  require_rank(node.input(1), x.rank(), "the tensor of indices");
  const Value indices = from_start(node.input(1), x.dim(axis));
  return b.add(Gather{indices.shape(), indexed_along(axis, x.rank())}, {x, indices});
}

/// Tuples of indices on the last axis, as `Gather` and `Scatter` take them.
struct Tuples {
  Shape shape;  ///< Of what is read or written.
  Axes from;
  Values indices;
};

Tuples split_tuples(Builder& b, Value x, Value tuples, int64_t batch_rank) {
  require_rank(tuples, 1, INT32_MAX, "the tensor of indices");
  const int outer = tuples.rank() - 1;
  const auto length = tuples.dim(outer).constant();
  if (!length) throw SizeNeeded(tuples.dim(outer));
  if (batch_rank < 0 || batch_rank > outer || *length > x.rank() - batch_rank) {
    fail(Code::kInvalidModel, "{} indices after {} batch axes do not fit data of rank {}", *length, batch_rank,
         x.rank());
  }
  const int first = static_cast<int>(batch_rank);
  const int end = first + static_cast<int>(*length);
  const Shape places = sizes_between(tuples.shape(), 0, outer);
  Tuples result{joined(places, sizes_between(x.shape(), end, x.rank())), axis_range(0, first)};
  for (int axis = first; axis < end; ++axis) {
    const Value index = b.reshape(pick(tuples, outer, axis - first), joined(places, Shape(x.rank() - end, 1)));
    result.from.push_back(kIndexed);
    result.indices.push_back(from_start(index, x.dim(axis)));
  }
  for (int axis = end; axis < x.rank(); ++axis) result.from.push_back(outer + axis - end);
  return result;
}

Value gather_nd(Builder& b, const Call& node) {
  Tuples tuples = split_tuples(b, node.input(0), node.input(1), node.integer("batch_dims", 0));
  tuples.indices.insert(tuples.indices.begin(), node.input(0));
  return b.add(Gather{tuples.shape, tuples.from}, tuples.indices);
}

Combine scatter_reduction(const Call& node, std::string_view name) {
  if (name == "none") return Combine::kReplace;
  if (name == "add") return node.input(0).dtype() == DType::kBool ? Combine::kMax : Combine::kSum;
  if (name == "mul") return node.input(0).dtype() == DType::kBool ? Combine::kMin : Combine::kProduct;
  return name == "max" ? Combine::kMax : Combine::kMin;
}

/// The mean of each element and its updates. That of integers is rounded down, and exact: no sum is formed that could
/// overflow, since each term is split into a multiple of the count and a remainder.
Value scatter_mean(Builder& b, const Axes& from, Values operands) {
  const Value x = operands[0];
  const Value updates = operands[1];
  const auto sum = [&](Value first, Value terms) {
    operands[0] = first;
    operands[1] = terms;
    return b.add(Scatter{from, Combine::kSum}, operands);
  };
  if (!is_float(x.dtype()) && !is_integer(x.dtype())) fail(Code::kInvalidModel, "there is no mean of {}", x.dtype());
  const DType wide = is_float(x.dtype()) ? DType::kF64 : x.dtype() == DType::kU64 ? DType::kU64 : DType::kI64;
  const Value counts = sum(b.full(x.shape(), 1, wide), b.full(updates.shape(), 1, wide));
  Values lookup(operands.begin() + 1, operands.end());
  lookup[0] = counts;
  const Value update_counts = b.add(Gather{updates.shape(), from}, lookup);
  const auto of_terms = [&](ScalarOp op) {
    return sum(b.map(op, b.cast(x, wide), counts), b.map(op, b.cast(updates, wide), update_counts));
  };
  if (is_float(wide)) return b.cast(of_terms(ScalarOp::kDiv), x.dtype());
  const Value rest = of_terms(ScalarOp::kRem);
  const Value was_rounded_up = b.cast(b.less(b.map(ScalarOp::kRem, rest, counts), 0), wide);
  return b.cast(of_terms(ScalarOp::kDiv) + rest / counts - was_rounded_up, x.dtype());
}

/// `operands` are those of `Scatter`.
Value scatter(Builder& b, const Call& node, const Axes& from, const Values& operands) {
  const std::string_view name = node.choice("reduction", {"none", "add", "mul", "max", "min", "mean"});
  return name == "mean" ? scatter_mean(b, from, operands)
                        : b.add(Scatter{from, scatter_reduction(node, name)}, operands);
}

Value scatter_nd(Builder& b, const Call& node) {
  Tuples tuples = split_tuples(b, node.input(0), node.input(1), 0);
  tuples.indices.insert(tuples.indices.begin(), {node.input(0), b.reshape(node.input(2), tuples.shape)});
  return scatter(b, node, tuples.from, tuples.indices);
}

Value scatter_elements(Builder& b, const Call& node) {
  const Value x = node.input(0);
  const int axis = node.axis(x.rank(), 0);
  return scatter(b, node, indexed_along(axis, x.rank()), {x, node.input(2), from_start(node.input(1), x.dim(axis))});
}

Value tensor_scatter(Builder& b, const Call& node) {
  const Value cache = node.input(0);
  const Value update = node.input(1);
  const int axis = node.axis(cache.rank(), -2);
  require_rank(update, cache.rank(), "the update");
  Value places = b.arange(update.dim(axis), axis, cache.rank());
  if (node.has_input(2)) places = places + b.along_axis(as_i64(node.input(2)), 0, cache.rank());
  if (node.choice("mode", {"linear", "circular"}) == "circular")
    places = b.map(ScalarOp::kRem, places, b.dim(cache.dim(axis)));
  return b.add(Scatter{indexed_along(axis, cache.rank())}, {cache, update, checked_index(b, places, cache.dim(axis))});
}

Value reverse_sequence(Builder& b, const Call& node) {
  const Value x = node.input(0);
  const int time_axis = resolve_axis(node.integer("time_axis", 0), x.rank());
  const int batch_axis = resolve_axis(node.integer("batch_axis", 1), x.rank());
  const Value lengths =
      b.along_axis(checked_index(b, as_i64(node.input(1)), 0, x.dim(time_axis)), batch_axis, x.rank());
  const Value time = b.arange(x.dim(time_axis), time_axis, x.rank());
  return b.add(Gather{x.shape(), indexed_along(time_axis, x.rank())},
               {x, b.select(b.less(time, lengths), lengths - 1 - time, time)});
}

}  // namespace

Operators indexing_operators() {
  return {
      {"Gather", gather},
      {"GatherElements", gather_elements},
      {"GatherND", gather_nd},
      {"ReverseSequence", reverse_sequence},
      {"Scatter", scatter_elements},
      {"ScatterElements", scatter_elements},
      {"ScatterND", scatter_nd},
      {"TensorScatter", tensor_scatter},
  };
}

}  // namespace temper::onnx

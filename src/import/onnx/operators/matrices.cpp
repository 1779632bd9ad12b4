#include "import/onnx/operators/matrices.h"

#include "import/layers/formulas.h"
#include "import/onnx/loops.h"
#include "import/onnx/operators.h"
#include "import/onnx/operators/reductions.h"
#include "ir/checks.h"

namespace temper::onnx {
namespace {

Value matmul(Builder& b, const Call& node) { return b.matmul(node.input(0), node.input(1)); }

/// Each row meets only the matrices that it selects. Fusion keeps them from being copied.
Value grouped_matmul(Builder& b, const Call& node) {
  const Value x = node.input(0);
  require_rank(x, 2, "the input");
  require_rank(node.input(1), 3, "the tensor of weights");
  const Value groups = checked_index(b, node.input(2), node.input(1).dim(0));
  require_rank(groups, 2, "the tensor of group indices");
  const Value weights = node.flag("transB") ? node.input(1) : swap_last_axes(node.input(1));
  b.require_equal(x.dim(1), weights.dim(2), "the rows have {} elements, but the weights are for {}");
  b.require_equal(x.dim(0), groups.dim(0), "there are {} rows, but group indices for {}");
  const Value terms = b.at_least_f32(b.take(weights, groups, 0)) * b.unsqueeze(b.at_least_f32(x), {1, 2});
  const Value sums = b.sum(terms, {3}, KeepDims::kNo);
  return b.cast(node.has_input(3) ? sums + b.at_least_f32(b.take(node.input(3), groups, 0)) : sums, x.dtype());
}

/// One column of Gaussian elimination with partial pivoting: the matrices [batch, n, n] and the determinant so far.
Items eliminate(Builder& b, Value matrices, Value product, Value column) {
  const Dim& size = matrices.dim(1);
  const Value rows = b.arange(size, 1, 3);
  const auto column_of = [&](Value x) { return b.take(x, b.reshape(column, {1}), 2); };
  const Value pivot_row =
      first_extreme(b, b.select(b.less(rows, column), -1, b.abs(column_of(matrices))), 1, Combine::kMax);
  const Value source = b.select(b.equal(rows, column), pivot_row, b.select(b.equal(rows, pivot_row), column, rows));
  const Value swapped = b.add(Gather{matrices.shape(), {0, kIndexed, 2}}, {matrices, source});
  const Value top = b.take(swapped, b.reshape(column, {1}), 1);
  const Value pivot = column_of(top);
  const Value factors = b.select(b.less(column, rows) & ~b.equal(pivot, 0), column_of(swapped) / pivot, 0);
  return {swapped - factors * top, product * b.select(b.equal(pivot_row, column), pivot, -pivot)};
}

Value determinant(Builder& b, const Call& node) {
  const Value x = b.at_least_f32(node.input(0));
  require_rank(x, 2, INT32_MAX, "the input");
  const Shape batch = sizes_between(x.shape(), 0, x.rank() - 2);
  const Dim& size = x.dim(x.rank() - 1);
  b.require_equal(x.dim(x.rank() - 2), size, "the matrices have {} rows but {} columns");
  const Items start = {b.reshape(x, {element_count(batch), size, size}),
                       b.full({element_count(batch), 1, 1}, 1, x.dtype())};
  const Trip last = build_loop(b, {b.dim(size)}, start, [](Builder& body, Value column, const Items& states) {
    return Trip{eliminate(body, states[0].tensor, states[1].tensor, column)};
  });
  return b.cast(b.reshape(last.states[1].tensor, batch), node.input(0).dtype());
}

}  // namespace

Value scaled(Value x, double factor) {
  if (factor == 1) return x;
  Builder& b = x.builder();
  return is_float(x.dtype()) ? x * factor : b.cast(b.cast(x, DType::kF64) * factor, x.dtype());
}

Value swap_last_axes(Value x) {
  require_rank(x, 2, INT32_MAX, "an operand to transpose");
  return x.builder().move_axis(x, x.rank() - 1, x.rank() - 2);
}

Value gemm(Builder& b, const Call& node) {
  Value x = node.input(0);
  const Value w = node.input(1);
  // Models converted from Caffe leave out the Flatten before a dense layer. From opset 29, A may have any rank.
  if (x.rank() > 2 && node.opset() < 29) x = merge_axes(x, 1, x.rank());
  require_rank(x, node.opset() < 29 ? 2 : 1, node.opset() < 29 ? 2 : INT32_MAX, "A");
  require_rank(w, 2, "B");
  if (node.flag("transA") && x.rank() > 1) x = swap_last_axes(x);
  const Value rows = b.add(MatMul{}, {merge_axes(x, 0, x.rank() - 1), node.flag("transB") ? w : swap_last_axes(w)});
  const Value product = b.reshape(rows, joined(sizes_between(x.shape(), 0, x.rank() - 1), {rows.dim(1)}));
  const double alpha = node.real("alpha", 1);
  const double beta = node.has_input(2) ? node.real("beta", 1) : 0;
  if (beta == 0) return scaled(product, alpha);
  // Integers are cut to whole numbers once, after the sum.
  const DType dtype = is_float(product.dtype()) || (alpha == 1 && beta == 1) ? product.dtype() : DType::kF64;
  return b.cast(scaled(b.cast(product, dtype), alpha) + scaled(b.cast(node.input(2), dtype), beta), product.dtype());
}

Operators matrix_operators() {
  return {
      {"Det", determinant}, {"Einsum", einsum}, {"Gemm", gemm}, {"GroupedMatMul", grouped_matmul}, {"MatMul", matmul}};
}

}  // namespace temper::onnx

#include "import/onnx/operators/matrices.h"

#include "import/onnx/loops.h"
#include "import/onnx/operators.h"
#include "import/onnx/operators/reductions.h"

namespace temper::onnx {
namespace {

Value matmul(Builder& b, const Call& node) { return b.matmul(node.input(0), node.input(1)); }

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
  // Models converted from Caffe leave out the Flatten before a dense layer.
  if (x.rank() > 2) x = b.reshape(x, {x.dim(0), element_count(sizes_between(x.shape(), 1, x.rank()))});
  require_rank(x, 2, "A");
  require_rank(w, 2, "B");
  const Value product =
      b.add(MatMul{}, {node.flag("transA") ? swap_last_axes(x) : x, node.flag("transB") ? w : swap_last_axes(w)});
  const double alpha = node.real("alpha", 1);
  const double beta = node.has_input(2) ? node.real("beta", 1) : 0;
  if (beta == 0) return scaled(product, alpha);
  // Integers are cut to whole numbers once, after the sum.
  const DType dtype = is_float(product.dtype()) || (alpha == 1 && beta == 1) ? product.dtype() : DType::kF64;
  return b.cast(scaled(b.cast(product, dtype), alpha) + scaled(b.cast(node.input(2), dtype), beta), product.dtype());
}

Operators matrix_operators() { return {{"Det", determinant}, {"Einsum", einsum}, {"Gemm", gemm}, {"MatMul", matmul}}; }

}  // namespace temper::onnx

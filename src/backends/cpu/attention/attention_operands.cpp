#include "backends/cpu/attention/attention_operands.h"

#include <cmath>

namespace temper::cpu {

HeadMatrices::HeadMatrices(const Host& host, const BoundView& view, int head_axis, int64_t heads)
    : view_(view),
      head_axis_(head_axis),
      row_axis_(3 - head_axis),
      heads_(heads),
      batches_(view.strides[0] == 0 ? 1 : view.shape[0]),
      matrices_each_(view.strides[head_axis] == 0 ? 1 : view.shape[head_axis]),
      sharers_(heads / matrices_each_),
      widen_(host.instructions, view.dtype, DType::kF32) {}

Slab HeadMatrices::slab_of(const Arguments& arguments, int64_t matrix, const MatrixBlock& block) const {
  const Ints& strides = view_.strides;
  const int64_t offset = matrix / matrices_each_ * strides[0] + matrix % matrices_each_ * strides[head_axis_] +
                         block.first_row * strides[row_axis_] + block.first_column * strides[3];
  const int64_t element_bytes = dtype_size_bytes(view_.dtype);
  return {static_cast<std::byte*>(view_.address(arguments)) + offset * element_bytes,
          strides[row_axis_] * element_bytes, has_equal_columns()};
}

Rows HeadMatrices::copy(const Arguments& arguments, int64_t matrix, const MatrixBlock& block, float* to,
                        std::optional<int64_t> stride) const {
  const Rows rows{block.rows, to, stride.value_or(block.columns)};
  if (block.columns > 0)
    widen_(slab_of(arguments, matrix, block), Slab::of(to, rows.stride), block.rows, block.columns);
  return rows;
}

Rows HeadMatrices::read(const Arguments& arguments, int64_t matrix, const MatrixBlock& block, float* scratch) const {
  if (!is_f32() || has_equal_columns()) return copy(arguments, matrix, block, scratch);
  return {block.rows, slab_of(arguments, matrix, block).row<float>(0), view_.strides[row_axis_]};
}

AttentionOperands AttentionOperands::of(const Host& host, const AttentionProblem& problem, const Bindings& bindings) {
  const int64_t heads = problem.q.shape[2].evaluate(bindings);
  const auto by_position = [&](const View& view) { return HeadMatrices(host, BoundView(view, bindings), 2, heads); };
  const auto by_head = [&](const std::optional<View>& view) -> std::optional<HeadMatrices> {
    if (!view) return std::nullopt;
    return HeadMatrices(host, BoundView(*view, bindings), 1, heads);
  };
  return {.op = problem.op,
          .batch = problem.q.shape[0].evaluate(bindings),
          .heads = heads,
          .q = by_position(problem.q),
          .k = by_position(problem.k),
          .v = by_position(problem.v),
          .mask = by_head(problem.mask),
          .keep = by_head(problem.keep),
          .output_type = problem.q.dtype,
          .narrow = Converter(host.instructions, DType::kF32, problem.q.dtype)};
}

float AttentionOperands::factor_for(float reciprocal) const {
  if (reciprocal == 0 && op.nan_rows == NanRows::kNan && keys() > 0) return NAN;
  return std::isnan(reciprocal) && op.nan_rows == NanRows::kZero ? 0 : reciprocal;
}

void AttentionOperands::store(const Arguments& arguments, int64_t head, int64_t first_query,
                              const Rows& results) const {
  const int64_t row_bytes = v.columns() * dtype_size_bytes(output_type);
  const int64_t row = (head / heads * queries() + first_query) * heads + head % heads;
  narrow(Slab::of(results.first, results.stride),
         {static_cast<std::byte*>(arguments.outputs[0]) + row * row_bytes, heads * row_bytes}, results.count,
         v.columns());
}

}  // namespace temper::cpu

// The operands of attention, as a matrix for each head. They are read in place in any type, a block at a time.
#pragma once

#include <optional>

#include "backends/cpu/gemm/operands.h"
#include "backends/cpu/simd/kernels.h"

namespace temper::cpu {

struct MatrixBlock {
  int64_t first_row = 0;
  int64_t rows = 0;
  int64_t first_column = 0;
  int64_t columns = 0;
};

/// Heads are numbered through the whole batch. Several may share a matrix.
class HeadMatrices {
 public:
  /// The view has the batch first, then the heads and the rows in either order, and the columns last.
  HeadMatrices(const Host& host, const BoundView& view, int head_axis, int64_t heads);

  int64_t rows() const { return view_.shape[row_axis_]; }
  int64_t columns() const { return view_.shape[3]; }
  bool is_f32() const { return view_.dtype == DType::kF32; }
  bool has_equal_rows() const { return view_.strides[row_axis_] == 0; }

  /// How many distinct matrices there are.
  int64_t count() const { return batches_ * matrices_each_; }
  int64_t matrix_of(int64_t head) const { return head / heads_ % batches_ * matrices_each_ + head % heads_ / sharers_; }

  /// The block where it lies, in its own type.
  Slab slab_of(const Arguments& arguments, int64_t matrix, const MatrixBlock& block) const;
  /// Writes the block as f32, densely unless a stride is given.
  Rows copy(const Arguments& arguments, int64_t matrix, const MatrixBlock& block, float* to,
            std::optional<int64_t> stride = {}) const;
  /// The block as f32: in place if it can be, and otherwise copied to `scratch`.
  Rows read(const Arguments& arguments, int64_t matrix, const MatrixBlock& block, float* scratch) const;

 private:
  bool has_equal_columns() const { return view_.strides[3] == 0 && columns() > 1; }

  BoundView view_;
  int head_axis_;
  int row_axis_;
  int64_t heads_;
  int64_t batches_;
  int64_t matrices_each_;
  int64_t sharers_;
  Converter widen_;
};

struct AttentionOperands {
  Attention op;
  int64_t batch = 0;
  int64_t heads = 0;  ///< Of one item of the batch.
  HeadMatrices q;
  HeadMatrices k;
  HeadMatrices v;
  std::optional<HeadMatrices> mask;
  std::optional<HeadMatrices> keep;
  DType output_type;
  Converter narrow;

  static AttentionOperands of(const Host& host, const AttentionProblem& problem, const Bindings& bindings);

  int64_t queries() const { return q.rows(); }
  int64_t keys() const { return k.rows(); }
  /// The last key that a query sees. It may be negative.
  int64_t last_key_of(int64_t query) const { return op.causal ? query + keys() - queries() : keys() - 1; }
  /// What a query's weighted values are multiplied by, given the reciprocal of its total weight or else 0.
  float factor_for(float reciprocal) const;
  /// Writes the results of some queries.
  void store(const Arguments& arguments, int64_t head, int64_t first_query, const Rows& results) const;
};

}  // namespace temper::cpu

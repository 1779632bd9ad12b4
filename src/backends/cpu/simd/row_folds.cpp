#include "backends/cpu/simd/row_folds.h"

#include "backends/cpu/simd/targets.h"

#define HWY_TARGET_INCLUDE "backends/cpu/simd/row_folds.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/maps-inl.h"

HWY_BEFORE_NAMESPACE();
namespace temper::cpu::HWY_NAMESPACE {
namespace {

template <auto combine, float kIdentity>
void fold_rows(const MapCall& shared) {
  const MapCall call = shared;
  if (call.in[1].is_splat || call.rows < 4) return binary<combine>(call);
  const Vector identity = splat(kIdentity);
  for (int64_t column = 0; column < call.columns; column += kLanes) {
    const int64_t count = call.columns - column;
    Vector partial[4] = {identity, identity, identity, identity};
    int64_t row = 0;
    for (; row + 4 <= call.rows; row += 4) {
#pragma GCC unroll 4
      for (int i = 0; i < 4; ++i)
        partial[i] = combine(partial[i], load(call.in[1].row<float>(row + i) + column, count));
    }
    Vector total = combine(combine(partial[0], partial[1]), combine(partial[2], partial[3]));
    for (; row < call.rows; ++row) total = combine(total, load(call.in[1].row<float>(row) + column, count));
    float* out = call.out.row<float>(0) + column;
    store(combine(load(out, count), total), out, count);
  }
}

MapFunction find_row_fold(ScalarOp op) {
  if (op == ScalarOp::kAdd) return fold_rows<add, 0.F>;
  if (op == ScalarOp::kMul) return fold_rows<multiply, 1.F>;
  return op == ScalarOp::kMax ? fold_rows<maximum, -kInfinity> : fold_rows<minimum, kInfinity>;
}

}  // namespace
}  // namespace temper::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace temper::cpu {

MapFunction row_fold_kernel(InstructionSet set, ScalarOp op) {
  return TEMPER_FOR_INSTRUCTION_SET(set, find_row_fold)(op);
}

}  // namespace temper::cpu
#endif

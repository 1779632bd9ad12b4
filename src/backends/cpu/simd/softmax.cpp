// The softmax of attention, on one row of scores.
#include "backends/cpu/simd/kernels.h"
#include "backends/cpu/simd/targets.h"

#define HWY_TARGET_INCLUDE "backends/cpu/simd/softmax.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace temper::cpu::HWY_NAMESPACE {
namespace {

float exponentiate(float* scores, int64_t count, float scale, const float* mask) {
  Vector largest = splat(-kInfinity);
  const auto prepare = [&](int64_t i, int64_t lanes) HWY_ATTR {
    Vector x = load(scores + i, lanes) * splat(scale);
    if (mask != nullptr) x += load(mask + i, lanes);
    if (lanes < kLanes) x = hn::IfThenElse(hn::FirstN(kFloats, lanes), x, splat(-kInfinity));
    store(x, scores + i);
    largest = hn::Max(largest, x);
  };
  const int64_t whole = count / kLanes * kLanes;
  for (int64_t i = 0; i < whole; i += kLanes) prepare(i, kLanes);
  if (whole < count) prepare(whole, count - whole);
  largest = hn::MaxOfLanes(kFloats, largest);
  largest = hn::IfThenZeroElse(hn::Eq(largest, splat(-kInfinity)), largest);

  Vector sum = hn::Zero(kFloats);
  for (int64_t i = 0; i < count; i += kLanes) {
    // Weights below e^-70 change nothing, and would make the following GEMM work on slow subnormal numbers.
    const Vector weight = exp_or_zero(load(scores + i) - largest, -70);
    store(weight, scores + i);
    sum += weight;
  }
  const float total = hn::ReduceSum(kFloats, sum);
  return total == 0 ? 0 : 1 / total;
}

}  // namespace
}  // namespace temper::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace temper::cpu {

SoftmaxFunction softmax_kernel(InstructionSet set) { return TEMPER_FOR_INSTRUCTION_SET(set, exponentiate); }

}  // namespace temper::cpu
#endif

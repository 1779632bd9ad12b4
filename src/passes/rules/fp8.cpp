// From float GEMMs of dequantised FP8 tensors to FP8 GEMMs, whose results are then scaled.
#include <algorithm>

#include "passes/grids.h"
#include "passes/patterns.h"
#include "passes/rules/rules.h"
#include "support/tensors.h"

namespace temper {
namespace {

bool is_scaled_fp8(Value value) {
  if (value.produced_by<Dequantize>() == nullptr || !is_fp8(value.operand(0).dtype())) return false;
  const Tensor* zero_points = value.operand(2).constant();
  return zero_points != nullptr && std::ranges::all_of(to_doubles(*zero_points), [](double x) { return x == 0; });
}

/// Whether the scale is one number, or one for each position along the first axis of `weights`.
bool scales_whole_rows(Value scale, Value weights) {
  const Dim count = element_count(scale.shape());
  return count == 1 || (scale.rank() == weights.rank() && scale.dim(0) == count);
}

// GEMM(dequantize(x, s), dequantize(w, t)) -> GEMM(x, w) * (s * t), in the forms that tensor cores take
std::optional<Value> multiply_fp8(Builder& b, const Site& site) {
  const auto* conv = site.op.as<Conv>();
  const bool fits = conv != nullptr ? conv->groups == 1 && conv->window.rank() <= 2
                                    : site.op.is<MatMul>() && site.input(1).rank() == 2;
  if (!fits || site.type().dtype == DType::kF64) return std::nullopt;
  const Value x = before_cast(site.input(0));
  const Value w = before_cast(site.input(1));
  if (!is_scaled_fp8(x) || !is_scaled_fp8(w) || w.operand(0).constant() == nullptr ||
      element_count(x.operand(1).shape()) != 1 || !scales_whole_rows(w.operand(1), w) ||
      !provably(divisible(w.shape().back(), 2))) {
    return std::nullopt;
  }
  const auto flat = [&](Value scale) { return b.cast(b.reshape(scale, {element_count(scale.shape())}), DType::kF32); };
  const Value sums = b.add(site.op, {x.operand(0), w.operand(0)});
  return b.cast(sums * (flat(x.operand(1)) * flat(w.operand(1))), site.type().dtype);
}

}  // namespace

Rules fp8_rules() { return {TEMPER_RULE(multiply_fp8)}; }

}  // namespace temper

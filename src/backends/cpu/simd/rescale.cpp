// A `ScaledEpilogue` in one pass over a block of sums. The file is compiled without fused multiply-adds, since a result
// that differs in its last bit can round to another quantised value.
#include "backends/cpu/simd/kernels.h"
#include "backends/cpu/simd/targets.h"

#define HWY_TARGET_INCLUDE "backends/cpu/simd/rescale.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace temper::cpu::HWY_NAMESPACE {
namespace {

constexpr hn::RebindToSigned<Floats> kIntegers;
constexpr hn::RebindToUnsigned<Floats> kWords;
constexpr hn::Rebind<uint8_t, Floats> kBytes;

HWY_INLINE Vector load(const uint8_t* from, int64_t count) {
  const auto bytes = count >= kLanes ? hn::LoadU(kBytes, from) : hn::LoadN(kBytes, from, count);
  return hn::ConvertTo(kFloats, hn::PromoteTo(kIntegers, bytes));
}
using HWY_NAMESPACE::load;

HWY_INLINE void store_on_grid(Vector x, const loop::ScaledEpilogue::Grid& grid, uint8_t* to, int64_t count) {
  x = at_least(x, splat(grid.floor));
  if (grid.divisor != 1) x = x / splat(grid.divisor);
  x = at_most(at_least(hn::Round(x) + splat(grid.zero), splat(grid.low)), splat(grid.high));
  const auto steps = hn::ConvertInRangeTo(kIntegers, hn::IfThenZeroElse(hn::IsNaN(x), x));
  const auto bytes = hn::TruncateTo(kBytes, hn::BitCast(kWords, steps));
  if (count >= kLanes) return hn::StoreU(bytes, kBytes, to);
  hn::StoreN(bytes, kBytes, to, count);
}

/// `Residual` is void if there is none. The block is a copy, so that stores of bytes are known to leave it alone.
template <class Residual, class Output>
void rescale(const ScaledBlock block) {
  for (int64_t row = 0; row < block.rows; ++row) {
    const float* sums = block.sums.row<float>(row);
    [[maybe_unused]] const Residual* residual = block.residual.row<Residual>(row);
    Output* output = block.output.row<Output>(row);
    const auto finish = [&](int64_t i, int64_t count) HWY_ATTR __attribute__((always_inline)) {
      Vector x = load(sums + i, count);
      if (block.has_integer_sums) x = hn::ConvertTo(kFloats, hn::BitCast(kIntegers, x));
      x = x * load(block.scale + i, count) + load(block.shift + i, count);
      if constexpr (!std::is_void_v<Residual>)
        x += (load(residual + i, count) - splat(block.residual_zero)) * splat(block.residual_factor);
      if constexpr (std::is_same_v<Output, float>) {
        store(x, output + i, count);
      } else {
        store_on_grid(x, block.grid, output + i, count);
      }
    };
    int64_t i = 0;
    for (; i + kLanes <= block.columns; i += kLanes) finish(i, kLanes);
    if (i < block.columns) finish(i, block.columns - i);
  }
}

template <class Output>
RescaleFunction rescale_to(std::optional<DType> residual) {
  if (!residual) return rescale<void, Output>;
  return residual == DType::kF32 ? rescale<float, Output> : rescale<uint8_t, Output>;
}

RescaleFunction find_rescale(std::optional<DType> residual, DType output) {
  return output == DType::kF32 ? rescale_to<float>(residual) : rescale_to<uint8_t>(residual);
}

}  // namespace
}  // namespace temper::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace temper::cpu {

RescaleFunction rescale_kernel(InstructionSet set, std::optional<DType> residual, DType output) {
  return TEMPER_FOR_INSTRUCTION_SET(set, find_rescale)(residual, output);
}

}  // namespace temper::cpu
#endif

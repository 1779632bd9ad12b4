// The file is compiled without fused multiply-adds, since a result that differs in its last bit can round to another
// quantised value.
#include "backends/cpu/simd/rescale.h"

#include <utility>

#include "backends/cpu/simd/targets.h"

#define HWY_TARGET_INCLUDE "backends/cpu/simd/rescale.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/narrow-inl.h"

HWY_BEFORE_NAMESPACE();
namespace temper::cpu::HWY_NAMESPACE {
namespace {

constexpr hn::RebindToSigned<Floats> kIntegers;
constexpr hn::RebindToUnsigned<Floats> kWords;

// Types of element, beside `float` and `uint8_t`.
enum class F16 : uint16_t {};
enum class BF16 : uint16_t {};
// In place of a residual's type.
struct NoResidual {};
struct NoArithmetic {};

template <class T>
HWY_INLINE auto load_lanes(const T* from, int64_t count) {
  const hn::Rebind<T, Floats> lanes;
  return count >= kLanes ? hn::LoadU(lanes, from) : hn::LoadN(lanes, from, count);
}

template <class Lanes, class T>
HWY_INLINE void store_lanes(Lanes x, T* to, int64_t count) {
  const hn::Rebind<T, Floats> lanes;
  if (count >= kLanes) return hn::StoreU(x, lanes, to);
  hn::StoreN(x, lanes, to, count);
}

using HWY_NAMESPACE::load;
using HWY_NAMESPACE::store;

HWY_INLINE Vector load(const uint8_t* from, int64_t count) {
  return hn::ConvertTo(kFloats, hn::PromoteTo(kIntegers, load_lanes(from, count)));
}
HWY_INLINE Vector load(const BF16* from, int64_t count) {
  return from_bf16(load_lanes(reinterpret_cast<const uint16_t*>(from), count));
}
HWY_INLINE void store(Vector x, BF16* to, int64_t count) {
  store_lanes(to_bf16(x), reinterpret_cast<uint16_t*>(to), count);
}
#if TEMPER_CONVERTS_F16
HWY_INLINE Vector load(const F16* from, int64_t count) {
  return from_f16(load_lanes(reinterpret_cast<const uint16_t*>(from), count));
}
HWY_INLINE void store(Vector x, F16* to, int64_t count) {
  store_lanes(to_f16(x), reinterpret_cast<uint16_t*>(to), count);
}
#endif

HWY_INLINE void store_steps(Vector x, int32_t zero, uint8_t* to, int64_t count) {
  // The sum has no bits left for a fraction, so its last ones are the nearest integer's.
  const auto nearest = hn::BitCast(kIntegers, x + splat(0x1.8p23F));
  const auto steps = hn::IfThenZeroElse(hn::RebindMask(kIntegers, hn::IsNaN(x)), nearest + hn::Set(kIntegers, zero));
  store_lanes(hn::TruncateTo(hn::Rebind<uint8_t, Floats>(), hn::BitCast(kWords, steps)), to, count);
}

template <class Residual, class Output>
bool rescale(const ScaledBlock& shared) {
  constexpr bool kHasArithmetic = !std::is_same_v<Residual, NoArithmetic>;
  constexpr bool kStoresBytes = std::is_same_v<Output, uint8_t>;
  constexpr float kFirstOverflow = 65520;
  ScaledBlock block = shared;  // A copy stays in registers, since no store can change it.
  const auto is_dense = [&](const Slab& slab, int64_t element_bytes) {
    return slab.row_stride_bytes == block.columns * element_bytes;
  };
  if (!kHasArithmetic && is_dense(block.values, sizeof(float)) && is_dense(block.output, sizeof(Output)))
    block.columns *= std::exchange(block.rows, 1);
  auto peak_bits = hn::Zero(kIntegers);  // Magnitudes order as their bits do, with NaN on top.
  for (int64_t row = 0; row < block.rows; ++row) {
    const float* values = block.values.row<float>(row);
    [[maybe_unused]] const Residual* residual = block.residual.row<Residual>(row);
    Output* output = block.output.row<Output>(row);
    const auto finish = [&](int64_t i, int64_t count) HWY_ATTR __attribute__((always_inline)) {
      Vector x = load(values + i, count);
      if constexpr (kHasArithmetic) {
        if (block.has_integers) x = hn::ConvertTo(kFloats, hn::BitCast(kIntegers, x));
        x = x * load(block.scale + i, count) + load(block.shift + i, count);
      }
      if constexpr (!std::is_class_v<Residual>)
        x += (load(residual + i, count) - splat(block.residual_zero)) * splat(block.residual_factor);
      if (kStoresBytes && block.divisor != 1) x = x / splat(block.divisor);
      if (kHasArithmetic || kStoresBytes) x = at_most(at_least(x, splat(block.low)), splat(block.high));
      if (std::is_same_v<Output, F16>) peak_bits = hn::Max(peak_bits, hn::BitCast(kIntegers, hn::Abs(x)));
      if constexpr (kStoresBytes) {
        store_steps(x, block.zero, output + i, count);
      } else {
        store(x, output + i, count);
      }
    };
    int64_t i = 0;
    for (; i + 2 * kLanes <= block.columns; i += 2 * kLanes) {
      finish(i, kLanes);
      finish(i + kLanes, kLanes);
    }
    for (; i < block.columns; i += kLanes) finish(i, block.columns - i);
  }
  return !hn::AllTrue(kFloats, hn::Lt(hn::BitCast(kFloats, peak_bits), splat(kFirstOverflow)));
}

/// Calls `visit` with an element of that type.
template <class Visit>
HWY_INLINE RescaleFunction with_element(DType dtype, const Visit& visit) {
  if (dtype == DType::kF32) return visit(float{});
  if (dtype == DType::kBF16) return visit(BF16{});
  if (dtype != DType::kF16) return visit(uint8_t{});
#if TEMPER_CONVERTS_F16
  return visit(F16{});
#else
  return nullptr;
#endif
}

template <class Residual>
RescaleFunction rescale_to(DType output) {
  return with_element(output,
                      []<class Output>(Output) HWY_ATTR -> RescaleFunction { return rescale<Residual, Output>; });
}

RescaleFunction find_rescale(std::optional<DType> residual, DType output) {
  if (!residual) return rescale_to<NoResidual>(output);
  return with_element(*residual, [output]<class Residual>(Residual) HWY_ATTR { return rescale_to<Residual>(output); });
}

RescaleFunction find_store(DType output) { return rescale_to<NoArithmetic>(output); }

}  // namespace
}  // namespace temper::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace temper::cpu {

RescaleFunction rescale_kernel(InstructionSet set, std::optional<DType> residual, DType output) {
  return TEMPER_FOR_INSTRUCTION_SET(set, find_rescale)(residual, output);
}

RescaleFunction store_kernel(InstructionSet set, DType output) {
  return TEMPER_FOR_INSTRUCTION_SET(set, find_store)(output);
}

}  // namespace temper::cpu
#endif

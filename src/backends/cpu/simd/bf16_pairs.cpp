#include "backends/cpu/simd/bf16_pairs.h"

#include <algorithm>

#include "backends/cpu/simd/amx.h"
#include "backends/cpu/simd/targets.h"

#define HWY_TARGET_INCLUDE "backends/cpu/simd/bf16_pairs.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/bf16_math-inl.h"
#include "backends/cpu/simd/narrow-inl.h"

HWY_BEFORE_NAMESPACE();
namespace temper::cpu::HWY_NAMESPACE {
namespace {

void pair_rows(const float* from, int64_t rows, int64_t width, float* to) {
  for (int64_t row = 0; row < rows; row += 2, from += 2 * width, to += width) {
    for (int64_t i = 0; i < width; i += kLanes)
      store(bf16_pair(load(from + i), row + 1 < rows ? load(from + width + i) : splat(0)), to + i);
  }
}

/// `x * sigmoid(x * p(x^2))`, where `p` has these coefficients.
template <class... Terms>
HWY_INLINE Interleaved self_gated(const Interleaved& x, Terms... coefficients) {
  const auto square = Interleaved::of([&](int i) TEMPER_INLINE_LAMBDA { return x[i] * x[i]; });
  const Interleaved slope = polynomial(square, -std::numbers::log2e_v<float> * coefficients...);
  const Interleaved power = rough_exp2(Interleaved::of([&](int i) TEMPER_INLINE_LAMBDA { return x[i] * slope[i]; }));
  return Interleaved::of([&](int i) TEMPER_INLINE_LAMBDA { return x[i] * rough_reciprocal(power[i] + splat(1)); });
}

struct NoActivation {};
struct Silu {
  static HWY_INLINE Interleaved of(const Interleaved& x) { return self_gated(x, 1.F); }
};
struct GeluTanh {
  static HWY_INLINE Interleaved of(const Interleaved& x) {
    return self_gated(x, kGeluTanhFactor, kGeluTanhFactor * kGeluTanhCubic);
  }
};
// A minimax fit of the normal distribution's logit. A result is off by at most 5e-4 of itself or 1e-7.
struct Gelu {
  static HWY_INLINE Interleaved of(const Interleaved& x) {
    return self_gated(x, 1.59418833F, 0.0745214195F, -7.18741079e-4F, -1.04380067e-5F, 4.58780363e-7F);
  }
};

HWY_INLINE Vector load_bf16(const uint16_t* from, int64_t count) {
  return from_bf16(count >= kLanes ? hn::LoadU(kNarrowBits, from) : hn::LoadN(kNarrowBits, from, count));
}

HWY_INLINE void store_bf16(Vector first, Vector second, uint16_t* to, int64_t count) {
  constexpr hn::Repartition<uint16_t, Floats> kHalves;
#if HWY_TARGET == HWY_AVX3
  hn::Vec<hn::Repartition<uint16_t, Floats>> both;
  asm("vcvtne2ps2bf16 %1, %2, %0" : "=v"(both.raw) : "v"(first.raw), "v"(second.raw));
#else
  const auto both = hn::Combine(kHalves, to_bf16(second), to_bf16(first));
#endif
  if (count >= 2 * kLanes) return hn::StoreU(both, kHalves, to);
  hn::StoreN(both, kHalves, to, count);
}

/// Two vectors of each of two rows, which may be the same. `count` of the columns exist.
template <class Activation>
HWY_INLINE void finish_square(const Bf16Block& block, const int64_t (&rows)[2], int64_t column, int64_t count) {
  const auto first_of = [&](int i) { return column + i % 2 * kLanes; };
  const auto count_of = [&](int i) { return std::max<int64_t>(0, count - i % 2 * kLanes); };
  Interleaved x = Interleaved::of([&](int i) TEMPER_INLINE_LAMBDA {
    return load(block.sums.row<float>(rows[i / 2]) + first_of(i), count_of(i)) +
           load(block.bias + first_of(i), count_of(i));
  });
  if constexpr (!std::is_same_v<Activation, NoActivation>) x = Activation::of(x);
  // A GEMM's next block is the rows below.
  if (block.residual.data != nullptr) {
    for (const int64_t row : rows)
      __builtin_prefetch(block.residual.row<uint16_t>(row + kTileBlockSide) + column, 0, 2);
    x = Interleaved::of([&](int i) TEMPER_INLINE_LAMBDA {
      return x[i] + load_bf16(block.residual.row<uint16_t>(rows[i / 2]) + first_of(i), count_of(i));
    });
  }
  if constexpr (std::is_same_v<Activation, NoActivation>) {
    x = Interleaved::of(
        [&](int i) TEMPER_INLINE_LAMBDA { return at_most(at_least(x[i], splat(block.low)), splat(block.high)); });
  }
  TEMPER_UNROLL for (int i = 0; i < 2; ++i) {
    __builtin_prefetch(block.output.row<uint16_t>(rows[i] + kTileBlockSide) + column, 0, 2);
    store_bf16(x[2 * i], x[2 * i + 1], block.output.row<uint16_t>(rows[i]) + column, count);
  }
}

template <class Activation>
void finish_in_bf16(const Bf16Block& shared) {
  const Bf16Block block = shared;  // A copy stays in registers, since no store can change it.
  for (int64_t row = 0; row < block.rows; row += 2) {
    const int64_t rows[] = {row, std::min(row + 1, block.rows - 1)};
    int64_t column = 0;
    for (; column + 2 * kLanes <= block.columns; column += 2 * kLanes)
      finish_square<Activation>(block, rows, column, 2 * kLanes);
    if (column < block.columns) finish_square<Activation>(block, rows, column, block.columns - column);
  }
}

constexpr Bf16PairKernels kBf16PairKernels{pair_rows, finish_in_bf16<NoActivation>, finish_in_bf16<Silu>,
                                           finish_in_bf16<Gelu>, finish_in_bf16<GeluTanh>};

}  // namespace
}  // namespace temper::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace temper::cpu {

const Bf16PairKernels& bf16_pair_kernels(InstructionSet set) {
  return TEMPER_FOR_INSTRUCTION_SET(set, kBf16PairKernels);
}

}  // namespace temper::cpu
#endif

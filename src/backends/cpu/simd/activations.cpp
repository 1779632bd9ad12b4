// After a GEMM with a short K, an activation costs more than the GEMM does. So each has a short formula for the range
// in which nothing overflows or underflows, and uses that of `math-inl.h` only for the elements outside it.
#include "backends/cpu/simd/activations.h"

#include "backends/cpu/simd/targets.h"

#define HWY_TARGET_INCLUDE "backends/cpu/simd/activations.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/interleaved-inl.h"

HWY_BEFORE_NAMESPACE();
namespace temper::cpu::HWY_NAMESPACE {
namespace {

/// `numerator / (1 + e^-x)`, for `x` from -60 to 60.
HWY_INLINE Interleaved times_sigmoid(const Interleaved& numerator, const Interleaved& x) {
  const Power power = exp_of_negated(x);
  return Interleaved::of([&](int i) TEMPER_INLINE_LAMBDA {
    const Vector denominator = hn::MulAdd(power.near[i], power.whole[i], splat(1));
    return HWY_TARGET == HWY_AVX3 ? numerator[i] * reciprocal(denominator) : numerator[i] / denominator;
  });
}

struct Sigmoid {
  static constexpr float kRange = 60;
  static HWY_INLINE Vector anywhere(Vector x) { return sigmoid(x); }
  static HWY_INLINE Interleaved in_range(const Interleaved& x) { return times_sigmoid(polynomial(x, 1.F), x); }
};

struct Silu {
  static constexpr float kRange = 60;
  static HWY_INLINE Vector anywhere(Vector x) { return silu(x); }
  static HWY_INLINE Interleaved in_range(const Interleaved& x) { return times_sigmoid(x, x); }
};

HWY_INLINE Interleaved product(const Interleaved& a, const Interleaved& b) {
  return Interleaved::of([&](int i) TEMPER_INLINE_LAMBDA { return a[i] * b[i]; });
}

struct GeluTanh {
  static constexpr float kRange = 8.5;
  static HWY_INLINE Vector anywhere(Vector x) { return gelu_tanh(x); }
  static HWY_INLINE Interleaved in_range(const Interleaved& x) {
    return times_sigmoid(x, product(x, polynomial(product(x, x), kGeluTanhFactor, kGeluTanhFactor * kGeluTanhCubic)));
  }
};

struct Gelu {
  static constexpr float kRange = 12.5;
  static HWY_INLINE Vector anywhere(Vector x) { return gelu(x); }
  // max(x, 0) - |x| normal_tail(|x|)
  static HWY_INLINE Interleaved in_range(const Interleaved& x) {
    const auto t = Interleaved::of(
        [&](int i) TEMPER_INLINE_LAMBDA { return reciprocal(hn::MulAdd(hn::Abs(x[i]), splat(0.3F), splat(1))); });
    const Power power = exp2_of_product(product(x, x), -std::numbers::log2e_v<float> / 2);
    const auto factor = Interleaved::of(
        [&](int i) TEMPER_INLINE_LAMBDA { return power.near[i] * power.whole[i] * (t[i] * hn::Abs(x[i])); });
    const Interleaved ratio = mills_polynomial(t);
    return Interleaved::of(
        [&](int i) TEMPER_INLINE_LAMBDA { return hn::NegMulAdd(ratio[i], factor[i], hn::Max(x[i], splat(0))); });
  }
};

/// Each element's formula depends on its own value alone, so results do not depend on how a tensor is tiled.
template <class Function>
HWY_NOINLINE void mend_outliers(const Vector* x, Vector* y) {
  for (int i = 0; i < kInterleaved; ++i)
    y[i] = hn::IfThenElse(hn::Le(hn::Abs(x[i]), splat(Function::kRange)), y[i], Function::anywhere(x[i]));
}

/// `read(i)` and `write(i, y)` move the parts.
template <class Function, class Read, class Write>
HWY_INLINE void activate_parts(const Read& read, const Write& write) {
  const Interleaved x = Interleaved::of(read);
  auto is_in_range = hn::Le(hn::Abs(x[0]), splat(Function::kRange));
  TEMPER_UNROLL for (int i = 1; i < kInterleaved; ++i) is_in_range =
      hn::And(is_in_range, hn::Le(hn::Abs(x[i]), splat(Function::kRange)));
  const bool has_outliers = !hn::AllTrue(kFloats, is_in_range);
  Interleaved y = Function::in_range(x);
  if (HWY_UNLIKELY(has_outliers)) {
    const Interleaved inputs = Interleaved::of(read);
    Interleaved mended = y;
    mend_outliers<Function>(inputs.parts, mended.parts);
    y = mended;
  }
  TEMPER_UNROLL for (int i = 0; i < kInterleaved; ++i) write(i, y[i]);
}

template <class Function>
void activate(const MapCall& shared) {
  MapCall call = shared;
  const Slab& in = call.in[0];
  const int64_t row_bytes = call.columns * int64_t{sizeof(float)};
  if (!in.is_splat && in.row_stride_bytes == row_bytes && call.out.row_stride_bytes == row_bytes)
    call.columns *= std::exchange(call.rows, 1);

  constexpr int64_t kStep = kInterleaved * kLanes;
  const int64_t whole = in.is_splat ? 0 : call.columns / kStep * kStep;
  // The vectors that are left over in each row wait until there are enough of them.
  struct Leftover {
    const float* from;
    float* to;
    int64_t count;
  };
  Leftover leftovers[kInterleaved];
  int waiting = 0;
  const auto flush = [&]() HWY_ATTR {
    activate_parts<Function>(
        [&](int i) TEMPER_INLINE_LAMBDA {
          if (i >= waiting) return splat(0);
          return in.is_splat ? splat(*leftovers[i].from) : load(leftovers[i].from, leftovers[i].count);
        },
        [&](int i, Vector y) TEMPER_INLINE_LAMBDA {
          if (i < waiting) store(y, leftovers[i].to, leftovers[i].count);
        });
    waiting = 0;
  };
  for (int64_t row = 0; row < call.rows; ++row) {
    const float* const from = in.row<float>(row);
    auto* const to = call.out.row<float>(row);
    for (int64_t at = 0; at < whole; at += kStep) {
      activate_parts<Function>([&](int i) TEMPER_INLINE_LAMBDA { return load(from + at + i * kLanes); },
                               [&](int i, Vector y) TEMPER_INLINE_LAMBDA { store(y, to + at + i * kLanes); });
    }
    for (int64_t at = whole; at < call.columns; at += kLanes) {
      leftovers[waiting++] = {from + at * in.column_step(), to + at, call.columns - at};
      if (waiting == kInterleaved) flush();
    }
  }
  if (waiting > 0) flush();
}

constexpr ActivationKernels kActivationKernels{activate<Sigmoid>, activate<Silu>, activate<Gelu>, activate<GeluTanh>};

}  // namespace
}  // namespace temper::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace temper::cpu {

const ActivationKernels& activation_kernels(InstructionSet set) {
  return TEMPER_FOR_INSTRUCTION_SET(set, kActivationKernels);
}

}  // namespace temper::cpu
#endif

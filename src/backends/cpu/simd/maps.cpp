// The common scalar operations, a vector at a time.
#include "backends/cpu/loop/scalar_math.h"
#include "backends/cpu/simd/activations.h"
#include "backends/cpu/simd/kernels.h"
#include "backends/cpu/simd/targets.h"

#define HWY_TARGET_INCLUDE "backends/cpu/simd/maps.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/maps-inl.h"
#include "backends/cpu/simd/narrow-inl.h"

HWY_BEFORE_NAMESPACE();
namespace temper::cpu::HWY_NAMESPACE {
namespace {

constexpr InstructionSet kInstructions = HWY_TARGET == HWY_AVX3   ? InstructionSet::kAvx512
                                         : HWY_TARGET == HWY_AVX2 ? InstructionSet::kAvx2
                                                                  : InstructionSet::kBaseline;

using Mask = hn::Mask<Floats>;

HWY_INLINE Vector choose(VectorOf<uint8_t> condition, Vector yes, Vector no) {
  const auto is_false = hn::Eq(hn::PromoteTo(kLanesOf<int32_t>, condition), hn::Zero(kLanesOf<int32_t>));
  return hn::IfThenElse(hn::RebindMask(kFloats, is_false), no, yes);
}

HWY_INLINE VectorOf<uint8_t> to_bools(Mask mask) {
  const auto ones = hn::BitCast(kLanesOf<uint32_t>, hn::VecFromMask(kFloats, mask));
  return hn::TruncateTo(kLanesOf<uint8_t>, hn::ShiftRight<31>(ones));
}

HWY_INLINE Vector same(Vector x) { return x; }
HWY_INLINE Vector negate(Vector x) { return hn::Neg(x); }
HWY_INLINE Vector absolute(Vector x) { return hn::Abs(x); }
HWY_INLINE Vector floor(Vector x) { return hn::Floor(x); }
HWY_INLINE Vector ceil(Vector x) { return hn::Ceil(x); }
HWY_INLINE Vector round(Vector x) { return hn::Round(x); }
HWY_INLINE Vector sqrt(Vector x) { return hn::Sqrt(x); }
HWY_INLINE Vector rsqrt(Vector x) { return splat(1) / hn::Sqrt(x); }

/// `x - n pi / 2`, in f64 since it cancels near the zeros. The first part of pi / 2 multiplies exactly.
HWY_INLINE Vector less_quarter_turns(Vector x, Vector n) {
  const hn::Repartition<double, Floats> doubles;
  const hn::Half<Floats> half;
  const auto reduce = [&](auto wide_x, auto wide_n) HWY_ATTR {
    const auto rough = hn::NegMulAdd(wide_n, hn::Set(doubles, 0x1.921fb544p0), wide_x);
    return hn::DemoteTo(half, hn::NegMulAdd(wide_n, hn::Set(doubles, 0x1.0b4611a626331p-34), rough));
  };
  return hn::Combine(kFloats, reduce(hn::PromoteUpperTo(doubles, x), hn::PromoteUpperTo(doubles, n)),
                     reduce(hn::PromoteLowerTo(doubles, x), hn::PromoteLowerTo(doubles, n)));
}

/// The sine of `x` and that many quarter turns. These two series are Taylor's.
template <int kQuarters>
HWY_INLINE Vector shifted_sine(Vector x) {
  const hn::RebindToSigned<Floats> ints;
  const Vector rounder = splat(0x1.8p23F);
  const Vector rounded = hn::MulAdd(x, splat(2 * std::numbers::inv_pi_v<float>), rounder);
  const auto quadrant = hn::BitCast(ints, rounded) + hn::Set(ints, kQuarters);
  const Vector r = less_quarter_turns(x, rounded - rounder);
  const Vector sine = r * polynomial(r * r, 1.F, -1.F / 6, 1.F / 120, -1.F / 5040, 1.F / 362880);
  const Vector cosine = polynomial(r * r, 1.F, -0.5F, 1.F / 24, -1.F / 720, 1.F / 40320, -1.F / 3628800);
  const Vector size = hn::IfThenElse(hn::RebindMask(kFloats, hn::TestBit(quadrant, hn::Set(ints, 1))), cosine, sine);
  Vector result = hn::Xor(size, hn::And(hn::BitCast(kFloats, hn::ShiftLeft<30>(quadrant)), hn::SignBit(kFloats)));
  if (kQuarters == 0) result = hn::IfThenElse(hn::Eq(x, splat(0)), x, result);

  constexpr float kLargest = 1 << 19;
  if (HWY_LIKELY(hn::AllTrue(kFloats, hn::Lt(hn::Abs(x), splat(kLargest))))) return result;
  float angles[kLanes];
  float results[kLanes];
  store(x, angles);
  store(result, results);
  for (int i = 0; i < kLanes; ++i) {
    if (!(std::abs(angles[i]) < kLargest)) results[i] = kQuarters == 0 ? std::sin(angles[i]) : std::cos(angles[i]);
  }
  return load(results);
}

HWY_INLINE Vector sin(Vector x) { return shifted_sine<0>(x); }
HWY_INLINE Vector cos(Vector x) { return shifted_sine<1>(x); }

HWY_INLINE Vector subtract(Vector a, Vector b) { return a - b; }
HWY_INLINE Vector divide(Vector a, Vector b) { return a / b; }
HWY_INLINE VectorOf<uint8_t> equal(Vector a, Vector b) { return to_bools(hn::Eq(a, b)); }
HWY_INLINE VectorOf<uint8_t> less(Vector a, Vector b) { return to_bools(hn::Lt(a, b)); }
HWY_INLINE VectorOf<uint8_t> less_equal(Vector a, Vector b) { return to_bools(hn::Le(a, b)); }

MapFunction float_map(ScalarOp op) {
  using enum ScalarOp;
  switch (op) {
    case kNeg:
      return unary<negate>;
    case kAbs:
      return unary<absolute>;
    case kFloor:
      return unary<floor>;
    case kCeil:
      return unary<ceil>;
    case kRound:
      return unary<round>;
    case kSqrt:
      return unary<sqrt>;
    case kRsqrt:
      return unary<rsqrt>;
    case kExp:
      return unary<exp>;
    case kLog:
      return unary<log>;
    case kExpm1:
      return unary<expm1>;
    case kLog1p:
      return unary<log1p>;
    case kSin:
      return unary<sin>;
    case kCos:
      return unary<cos>;
    case kTanh:
      return unary<tanh>;
    case kErf:
      return unary<erf>;
    case kSigmoid:
      return activation_kernels(kInstructions).sigmoid;
    case kGelu:
      return activation_kernels(kInstructions).gelu;
    case kGeluTanh:
      return activation_kernels(kInstructions).gelu_tanh;
    case kAdd:
      return binary<add>;
    case kSub:
      return binary<subtract>;
    case kMul:
      return binary<multiply>;
    case kDiv:
      return binary<divide>;
    case kMax:
      return binary<maximum>;
    case kMin:
      return binary<minimum>;
    case kEqual:
      return binary<equal, uint8_t>;
    case kLess:
      return binary<less, uint8_t>;
    case kLessEqual:
      return binary<less_equal, uint8_t>;
    case kSelect:
      return ternary<choose, float>;
    default:
      return nullptr;
  }
}

/// The operations that indices, masks and the epilogues of quantised GEMMs use.
template <class T>
struct Integers {
  using V = VectorOf<T>;
  static HWY_INLINE V add(V a, V b) { return hn::Add(a, b); }
  static HWY_INLINE V subtract(V a, V b) { return hn::Sub(a, b); }
  static HWY_INLINE V multiply(V a, V b) { return hn::Mul(a, b); }
  static HWY_INLINE V maximum(V a, V b) { return hn::Max(a, b); }
  static HWY_INLINE V minimum(V a, V b) { return hn::Min(a, b); }
  static HWY_INLINE V both(V a, V b) { return hn::And(a, b); }
  static HWY_INLINE V either(V a, V b) { return hn::Or(a, b); }

  static MapFunction find(ScalarOp op) {
    using enum ScalarOp;
    switch (op) {
      case kAdd:
        return binary<add, T, T>;
      case kSub:
        return binary<subtract, T, T>;
      case kMul:
        return binary<multiply, T, T>;
      case kMax:
        return binary<maximum, T, T>;
      case kMin:
        return binary<minimum, T, T>;
      case kAnd:
        return binary<both, T, T>;
      case kOr:
        return binary<either, T, T>;
      default:
        return nullptr;
    }
  }
};

MapFunction find_map(ScalarOp op, DType dtype) {
  if (dtype == DType::kF32) return float_map(op);
  if (dtype == DType::kI32) return Integers<int32_t>::find(op);
  if (dtype == DType::kI64) return Integers<int64_t>::find(op);
  return dtype == DType::kU8 || dtype == DType::kBool ? Integers<uint8_t>::find(op) : nullptr;
}

/// Leaves the combination of all lanes in the first.
template <auto combine, int kDistance = kLanes / 2>
HWY_INLINE Vector fold_lanes(Vector x) {
  if constexpr (kDistance == 0) {
    return x;
  } else {
    return fold_lanes<combine, kDistance / 2>(combine(x, hn::SlideDownLanes(kFloats, x, kDistance)));
  }
}

template <auto combine, float kIdentity>
void fold_columns(const MapCall& call) {
  const Vector identity = splat(kIdentity);
  HWY_ALIGN float spread[kLanes];
  for (int64_t row = 0; row < call.rows; ++row) {
    Reader<float> in(call.in[0], row, spread);
    Vector partial[4] = {identity, identity, identity, identity};
    int64_t left = call.columns;
    for (; left >= 4 * kLanes; left -= 4 * kLanes) {
#pragma GCC unroll 4
      for (Vector& x : partial) x = combine(x, in.next());
    }
    Vector total = combine(combine(partial[0], partial[1]), combine(partial[2], partial[3]));
    for (; left >= kLanes; left -= kLanes) total = combine(total, in.next());
    if (left > 0) total = combine(total, hn::IfThenElse(hn::FirstN(kFloats, left), in.last(left), identity));
    *call.out.row<float>(row) = hn::GetLane(fold_lanes<combine>(total));
  }
}

MapFunction find_fold(ScalarOp op) {
  if (op == ScalarOp::kAdd) return fold_columns<add, 0.F>;
  if (op == ScalarOp::kMul) return fold_columns<multiply, 1.F>;
  return op == ScalarOp::kMax ? fold_columns<maximum, -kInfinity> : fold_columns<minimum, kInfinity>;
}

template <class T>
HWY_INLINE Vector from_integer(VectorOf<T> x) {
  if constexpr (sizeof(T) == 4) {
    return hn::ConvertTo(kFloats, x);
  } else {
    return hn::ConvertTo(kFloats, hn::PromoteTo(kLanesOf<int32_t>, x));
  }
}

HWY_INLINE VectorOf<int32_t> to_i32(Vector x) {
  if (hn::AllTrue(kFloats, hn::Lt(hn::Abs(x), splat(0x1p31F)))) return hn::ConvertInRangeTo(kLanesOf<int32_t>, x);
  float wide[kLanes];
  int32_t wrapped[kLanes];
  store(x, wide);
  for (int i = 0; i < kLanes; ++i) wrapped[i] = scalar::cast<int32_t>(wide[i]);
  return hn::LoadU(kLanesOf<int32_t>, wrapped);
}

HWY_INLINE VectorOf<uint8_t> to_byte(Vector x) {
  return hn::TruncateTo(kLanesOf<uint8_t>, hn::BitCast(kLanesOf<uint32_t>, to_i32(x)));
}

#if TEMPER_CONVERTS_F16
constexpr MapFunction kFromF16 = unary<from_f16, float, uint16_t>;
constexpr MapFunction kToF16 = unary<to_f16, uint16_t>;
#else
constexpr MapFunction kFromF16 = nullptr;
constexpr MapFunction kToF16 = nullptr;
#endif

MapFunction cast_to_f32(DType from) {
  switch (from) {
    case DType::kF32:
      return unary<same>;
    case DType::kF16:
      return kFromF16;
    case DType::kBF16:
      return unary<from_bf16, float, uint16_t>;
    case DType::kI32:
      return unary<from_integer<int32_t>, float, int32_t>;
    case DType::kI8:
      return unary<from_integer<int8_t>, float, int8_t>;
    case DType::kU8:
    case DType::kBool:
      return unary<from_integer<uint8_t>, float, uint8_t>;
    default:
      return nullptr;
  }
}

MapFunction cast_from_f32(DType to) {
  switch (to) {
    case DType::kF16:
      return kToF16;
    case DType::kBF16:
      return unary<to_bf16, uint16_t>;
    case DType::kI32:
      return unary<to_i32, int32_t>;
    case DType::kI8:
    case DType::kU8:
      return unary<to_byte, uint8_t>;
    default:
      return nullptr;
  }
}

template <class T>
HWY_INLINE VectorOf<int32_t> widen_byte(VectorOf<T> x) {
  return hn::PromoteTo(kLanesOf<int32_t>, x);
}

MapFunction find_cast(DType from, DType to) {
  if (to == DType::kI32 && from == DType::kU8) return unary<widen_byte<uint8_t>, int32_t, uint8_t>;
  if (to == DType::kI32 && from == DType::kI8) return unary<widen_byte<int8_t>, int32_t, int8_t>;
  if (to == DType::kF32) return cast_to_f32(from);
  return from == DType::kF32 ? cast_from_f32(to) : nullptr;
}

constexpr MapKernels kMapKernels{find_map, find_fold, find_cast};

}  // namespace
}  // namespace temper::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace temper::cpu {

const MapKernels& map_kernels(InstructionSet set) { return TEMPER_FOR_INSTRUCTION_SET(set, kMapKernels); }

}  // namespace temper::cpu
#endif

// Most processors cannot convert or divide vectors of i64. Indices nearly always fit 32 bits, in which they can.
#include "backends/cpu/simd/index_maps.h"

#include "backends/cpu/loop/scalar_math.h"
#include "backends/cpu/simd/targets.h"

#define HWY_TARGET_INCLUDE "backends/cpu/simd/index_maps.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/maps-inl.h"

HWY_BEFORE_NAMESPACE();
namespace temper::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kLongStep = kStepOf<int64_t>;
constexpr auto kLongs = kLanesOf<int64_t>;
using Longs = VectorOf<int64_t>;
/// As many as there are i64 in a vector.
template <class T>
using Few = VectorOf<T, kLongStep>;
template <class T>
constexpr hn::FixedTag<T, kLongStep> kFew;

template <class Out, auto function, class... In>
HWY_NOINLINE Few<Out> lane_by_lane(In... in) {
  Out out[kLongStep];
  for (int64_t i = 0; i < kLongStep; ++i) out[i] = function(hn::ExtractLane(in, i)...);
  return hn::LoadU(kFew<Out>, out);
}

template <int kBits>
HWY_INLINE bool fits_unsigned(Longs x) {
  const hn::Repartition<uint32_t, decltype(kLongs)> words;
  return hn::AllTrue(
      words, hn::Eq(hn::BitCast(words, hn::ShiftRight<kBits>(hn::BitCast(kFew<uint64_t>, x))), hn::Zero(words)));
}

HWY_INLINE Few<int32_t> long_to_int(Longs x) {
  return hn::BitCast(kFew<int32_t>, hn::TruncateTo(kFew<uint32_t>, hn::BitCast(kFew<uint64_t>, x)));
}
HWY_INLINE Longs int_to_long(Few<int32_t> x) { return hn::PromoteTo(kLongs, x); }

HWY_INLINE Few<float> long_to_float(Longs x) {
  if (!fits_unsigned<32>(x + hn::Set(kLongs, int64_t{1} << 31)))
    return lane_by_lane<float, scalar::cast<float, int64_t>>(x);
  return hn::ConvertTo(kFew<float>, long_to_int(x));
}

HWY_INLINE Longs float_to_long(Few<float> x) {
  if (!hn::AllTrue(kFew<float>, hn::Lt(hn::Abs(x), hn::Set(kFew<float>, 0x1p31F))))
    return lane_by_lane<int64_t, scalar::cast<int64_t, float>>(x);
  return int_to_long(hn::ConvertInRangeTo(kFew<int32_t>, x));
}

/// A quotient of integers below 2^31 is too far from the next integer for f64 to round up to it.
template <bool kGivesRemainder, auto in_general>
HWY_INLINE Longs divide_longs(Longs a, Longs b) {
  if (!fits_unsigned<31>(hn::Or(hn::Or(a, b), b - hn::Set(kLongs, 1)))) return lane_by_lane<int64_t, in_general>(a, b);
  const Few<int32_t> dividend = long_to_int(a);
  const Few<int32_t> divisor = long_to_int(b);
  const Few<int32_t> quotient =
      hn::DemoteInRangeTo(kFew<int32_t>, hn::PromoteTo(kFew<double>, dividend) / hn::PromoteTo(kFew<double>, divisor));
  return int_to_long(kGivesRemainder ? dividend - quotient * divisor : quotient);
}

// The lanes beyond the end of a row hold zeros.
int64_t floored_quotient(int64_t a, int64_t b) { return a == 0 ? 0 : temper::floor_div(a, b); }
int64_t floored_remainder(int64_t a, int64_t b) { return a == 0 ? 0 : temper::floor_mod(a, b); }

/// For i32 and i64.
template <class T>
struct Indices {
  using V = VectorOf<T>;
  using Bools = VectorOf<uint8_t, kStepOf<T>>;
  static constexpr auto kTag = kLanesOf<T>;
  static constexpr auto kUnsigned = kLanesOf<std::make_unsigned_t<T>>;

  static HWY_INLINE Bools to_bools(hn::Mask<decltype(kTag)> mask) {
    const auto ones = hn::IfThenElseZero(mask, hn::Set(kTag, 1));
    return hn::TruncateTo(kLanesOf<uint8_t, kStepOf<T>>, hn::BitCast(kUnsigned, ones));
  }
  static HWY_INLINE Bools equal(V a, V b) { return to_bools(hn::Eq(a, b)); }
  static HWY_INLINE Bools less(V a, V b) { return to_bools(hn::Lt(a, b)); }
  static HWY_INLINE Bools less_equal(V a, V b) { return to_bools(hn::Le(a, b)); }
  static HWY_INLINE V choose(Bools condition, V yes, V no) {
    return hn::IfThenElse(hn::Eq(hn::BitCast(kTag, hn::PromoteTo(kUnsigned, condition)), hn::Zero(kTag)), no, yes);
  }

  static MapFunction find(ScalarOp op) {
    if (op == ScalarOp::kEqual) return binary<equal, uint8_t, T>;
    if (op == ScalarOp::kLess) return binary<less, uint8_t, T>;
    if (op == ScalarOp::kLessEqual) return binary<less_equal, uint8_t, T>;
    return op == ScalarOp::kSelect ? ternary<choose, T> : nullptr;
  }
};

using Bytes = VectorOf<uint8_t>;
HWY_INLINE Bytes negate_bools(Bytes x) {
  return hn::IfThenElseZero(hn::Eq(x, hn::Zero(kLanesOf<uint8_t>)), hn::Set(kLanesOf<uint8_t>, 1));
}
HWY_INLINE Bytes choose_bytes(Bytes condition, Bytes yes, Bytes no) {
  return hn::IfThenElse(hn::Eq(condition, hn::Zero(kLanesOf<uint8_t>)), no, yes);
}

MapFunction find_map(ScalarOp op, DType dtype) {
  if (dtype == DType::kBool && op == ScalarOp::kNot) return unary<negate_bools, uint8_t, uint8_t>;
  if (dtype_size_bytes(dtype) == 1 && op == ScalarOp::kSelect) return ternary<choose_bytes, uint8_t>;
  if (dtype == DType::kI32) return Indices<int32_t>::find(op);
  if (dtype != DType::kI64) return nullptr;
  if (op == ScalarOp::kDiv) return binary<divide_longs<false, scalar::divide<int64_t>>, int64_t, int64_t>;
  if (op == ScalarOp::kRem) return binary<divide_longs<true, scalar::remainder<int64_t>>, int64_t, int64_t>;
  return Indices<int64_t>::find(op);
}

MapFunction find_cast(DType from, DType to) {
  if (from == DType::kI64 && to == DType::kI32) return unary<long_to_int, int32_t, int64_t>;
  if (from == DType::kI64 && to == DType::kF32) return unary<long_to_float, float, int64_t>;
  if (from == DType::kI32 && to == DType::kI64) return unary<int_to_long, int64_t, int32_t>;
  return from == DType::kF32 && to == DType::kI64 ? unary<float_to_long, int64_t, float> : nullptr;
}

constexpr IndexKernels kIndexKernels{find_map, find_cast,
                                     binary<divide_longs<false, floored_quotient>, int64_t, int64_t>,
                                     binary<divide_longs<true, floored_remainder>, int64_t, int64_t>};

}  // namespace
}  // namespace temper::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace temper::cpu {

const IndexKernels& index_kernels(InstructionSet set) { return TEMPER_FOR_INSTRUCTION_SET(set, kIndexKernels); }

}  // namespace temper::cpu
#endif

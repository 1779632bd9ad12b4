// Applying a function of vectors to slabs. A step takes as many elements as a vector holds of the widest type involved,
// and no more than it holds floats.
#if defined(TEMPER_SIMD_MAPS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TEMPER_SIMD_MAPS_INL_H
#undef TEMPER_SIMD_MAPS_INL_H
#else
#define TEMPER_SIMD_MAPS_INL_H
#endif

#include <utility>

#include "backends/cpu/loop/slab.h"
#include "backends/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace temper::cpu::HWY_NAMESPACE {

template <class... Types>
inline constexpr int64_t kStepOf = ((sizeof(Types) == 8) || ...) ? kLanes / 2 : kLanes;
template <class T, int64_t kStep = kStepOf<T>>
inline constexpr hn::FixedTag<T, kStep> kLanesOf;
template <class T, int64_t kStep = kStepOf<T>>
using VectorOf = hn::Vec<hn::FixedTag<T, kStep>>;

HWY_INLINE Vector multiply(Vector a, Vector b) { return a * b; }

/// Reads along a row. A splat is spread over a vector first, which is then read again and again.
template <class T, int64_t kStep = kLanes>
class Reader {
 public:
  HWY_INLINE Reader(const Slab& slab, int64_t row, T* spread) : next_(slab.row<T>(row)) {
    if (!slab.is_splat) return;
    hn::StoreU(hn::Set(kTag, *next_), kTag, spread);
    next_ = spread;
    step_ = 0;
  }
  HWY_INLINE VectorOf<T, kStep> next() { return hn::LoadU(kTag, std::exchange(next_, next_ + step_)); }
  HWY_INLINE VectorOf<T, kStep> last(int64_t count) const { return hn::LoadN(kTag, next_, count); }

 private:
  static constexpr hn::FixedTag<T, kStep> kTag{};
  const T* next_;
  int64_t step_ = kStep;
};

template <class Out, auto function, int64_t kStep, class... In>
HWY_INLINE void map_row(Out* out, int64_t columns, Reader<In, kStep>... in) {
  constexpr hn::FixedTag<Out, kStep> kOut;
  // Two vectors at once, since a long chain of dependent operations leaves the arithmetic units idle.
  for (; columns >= 2 * kStep; columns -= 2 * kStep, out += 2 * kStep) {
    const auto first = function(in.next()...);
    const auto second = function(in.next()...);
    hn::StoreU(first, kOut, out);
    hn::StoreU(second, kOut, out + kStep);
  }
  if (columns >= kStep) {
    hn::StoreU(function(in.next()...), kOut, out);
    columns -= kStep;
    out += kStep;
  }
  if (columns > 0) hn::StoreN(function(in.last(columns)...), kOut, out, columns);
}

template <auto function, class Out = float, class In = float>
void unary(const MapCall& shared) {
  constexpr int64_t kStep = kStepOf<Out, In>;
  const MapCall call = shared;  // A copy stays in registers, since no store can change it.
  HWY_ALIGN In spread[kStep];
  for (int64_t row = 0; row < call.rows; ++row) {
    map_row<Out, function>(call.out.row<Out>(row), call.columns, Reader<In, kStep>(call.in[0], row, spread));
  }
}

template <auto function, class Out = float, class In = float>
void binary(const MapCall& shared) {
  constexpr int64_t kStep = kStepOf<Out, In>;
  const MapCall call = shared;
  HWY_ALIGN In spread[2][kStep];
  for (int64_t row = 0; row < call.rows; ++row) {
    map_row<Out, function>(call.out.row<Out>(row), call.columns, Reader<In, kStep>(call.in[0], row, spread[0]),
                           Reader<In, kStep>(call.in[1], row, spread[1]));
  }
}

/// The first operand is of bools.
template <auto function, class T>
void ternary(const MapCall& shared) {
  constexpr int64_t kStep = kStepOf<T>;
  const MapCall call = shared;
  HWY_ALIGN T spread[2][kStep];
  HWY_ALIGN uint8_t spread_condition[kStep];
  for (int64_t row = 0; row < call.rows; ++row) {
    map_row<T, function>(call.out.row<T>(row), call.columns, Reader<uint8_t, kStep>(call.in[0], row, spread_condition),
                         Reader<T, kStep>(call.in[1], row, spread[0]), Reader<T, kStep>(call.in[2], row, spread[1]));
  }
}

}  // namespace temper::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

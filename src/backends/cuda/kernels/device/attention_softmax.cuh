// What lies between attention's two GEMMs: the masks, and the online softmax. Both work on a slab of 16 queries in the
// layout of an MMA's accumulators, where a thread has two rows, eight apart, and two of every eight columns.
#pragma once

#include "backends/cuda/kernels/device/warp.cuh"

namespace kernels {

constexpr float kLog2OfE = 1.44269504f;
#define MINUS_INFINITY __uint_as_float(0xff800000u)

/// The `i`th of a thread's elements in a row of a slab.
DEVICE float& at(float* slab, int row, int i) { return slab[i / 2 * 4 + row * 2 + i % 2]; }

DEVICE float exp2_fast(float x) {
  float result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

/// What to subtract from scores whose maximum is that. Minus infinity would make NaNs of a row that is all masked.
DEVICE float shift_for(float maximum) { return maximum == MINUS_INFINITY ? 0.0f : maximum; }

DEVICE float mask_value(float value) { return value; }
DEVICE float mask_value(u16 value) { return widened(value); }

/// How many keys, from the first on, a query sees unless a mask hides them. It may be negative.
DEVICE int keys_seen_by(int query, const Sizes& sizes) {
  return kIsCausal ? min(query + 1, sizes.queries) + (sizes.keys - sizes.queries) : sizes.keys;
}

/// The operands `mask` and `keep`, either of which may be absent.
struct Masks {
  const MaskElement* mask;
  const u8* keep;

  DEVICE Masks of_head(int batch, int head, const Sizes& sizes) const {
    return {mask + batch * sizes.mask_batch_stride + head * sizes.mask_head_stride,
            keep + batch * sizes.keep_batch_stride + head * sizes.keep_head_stride};
  }

  DEVICE Masks from(int query, int key, const Sizes& sizes) const {
    return {mask + query * sizes.mask_query_stride + key * sizes.mask_key_stride,
            keep + query * sizes.keep_query_stride + key * sizes.keep_key_stride};
  }
};

/// Elements `i` and `i + 1` of a row that has `count`. Those past its end are zeros.
template <bool kIsAligned, class Element>
DEVICE Pack<Element, 2> load_pair(const Element* row, i64 stride, int i, int count) {
  if constexpr (kIsAligned) {
    return i < count ? *reinterpret_cast<const Pack<Element, 2>*>(row + i) : Pack<Element, 2>{};
  } else {
    return {i < count ? row[i * stride] : Element(), i + 1 < count ? row[(i + 1) * stride] : Element()};
  }
}

/// Turns products into `(keep ? scale * product : 0) + mask`. The slab starts at that query and that key.
template <int kCount>
DEVICE void scale_and_mask(float (&scores)[kCount], const Masks& head, int first_query, int first_key,
                           const Sizes& sizes) {
  const int lane = threadIdx.x % 32;
  const int key = first_key + lane % 4 * 2;
  const int count = sizes.keys % (2 * kCount) == 0 ? 2 * kCount : sizes.keys - key;
  FOR_EACH(row, 2) {
    const Masks masks = head.from(min(first_query + row * 8 + lane / 4, sizes.queries - 1), key, sizes);
    FOR_EACH(pair, kCount / 4) {
      Pack<MaskElement, 2> mask = {};
      Pack<u8, 2> keep = {1, 1};
      if constexpr (kHasMask) mask = load_pair<kMaskHasPairs>(masks.mask, sizes.mask_key_stride, 8 * pair, count);
      if constexpr (kHasKeep) keep = load_pair<kKeepHasPairs>(masks.keep, sizes.keep_key_stride, 8 * pair, count);
      FOR_EACH(i, 2) {
        float& score = at(scores, row, 2 * pair + i);
        score = fmaf(keep[i] != 0 ? score : 0, kScale, kHasMask ? mask_value(mask[i]) : 0);
      }
    }
  }
}

/// Hides the keys past the last, and those of the future.
template <int kCount>
DEVICE void hide_unseen(float (&scores)[kCount], int first_query, int first_key, const Sizes& sizes) {
  if (!kIsCausal && sizes.keys % (2 * kCount) == 0) return;
  if (first_key + 2 * kCount <= keys_seen_by(first_query, sizes)) return;
  const int lane = threadIdx.x % 32;
  FOR_EACH(row, 2) {
    const int seen = max(keys_seen_by(first_query + row * 8 + lane / 4, sizes), 0) - first_key - lane % 4 * 2;
    FOR_EACH(i, kCount / 2) {
      if (i / 2 * 8 + i % 2 >= seen) at(scores, row, i) = MINUS_INFINITY;
    }
  }
}

/// The running maximum and total of a thread's two rows.
///
/// Rescaling is conditional, as in FlashAttention-4: a maximum stays until a score passes it by `kSlack`. So after the
/// first few steps the sums are seldom touched, and a step only has to find that no score is that high. Each row
/// decides for itself, and so never depends on its neighbours.
struct OnlineSoftmax {
  /// Weights stay under 256, which f16 holds.
  static constexpr float kSlack = 5.5f;
  /// Up to here the rounding of `maximum * kLog2OfE` is too small to show in a 16-bit weight.
  static constexpr float kLargestFusedShift = 1024;

  float maxima[2] = {MINUS_INFINITY, MINUS_INFINITY};
  float totals[2] = {};  ///< This thread's share.
  float decays[2];
  bool has_decay;  ///< In any row of the warp.

  /// Turns scores into weights. `unit` is positive, and is what the scores have yet to be multiplied by.
  template <int kCount>
  DEVICE void exponentiate(float (&scores)[kCount], float unit, bool is_first) {
    float shifts[2] = {maxima[0], maxima[1]};
    float units[2] = {unit, unit};
    has_decay = false;
    if (is_first || !__all_sync(~0u, is_steady(scores, unit))) {
      raise_maxima(scores, unit);
      FOR_EACH(row, 2) shifts[row] = shift_for(maxima[row]);
      subtract_huge_shifts(scores, shifts, units);
    }
    FOR_EACH(i, kCount / 2) FOR_EACH(row, 2) {
      float& score = at(scores, row, i);
      score = exp2_fast(fmaf(score, units[row] * kLog2OfE, -shifts[row] * kLog2OfE));
      totals[row] += score;
    }
  }

  /// Whether this thread's maxima are of ordinary size, and surely stay. Against a positive limit floats compare as
  /// their bits do, and Hopper takes the largest of three integers in one instruction.
  template <int kCount>
  DEVICE bool is_steady(float (&scores)[kCount], float unit) const {
    bool result = true;
    FOR_EACH(row, 2) {
      int largest = 0;
      FOR_EACH(i, kCount / 2) largest = max(largest, __float_as_int(at(scores, row, i)));
      result &= __int_as_float(largest) * unit < maxima[row] + (kSlack - 0.01f);
      result &= maxima[row] <= kLargestFusedShift;
    }
    return result;
  }

  template <int kCount>
  DEVICE void raise_maxima(float (&scores)[kCount], float unit) {
    bool grows[2];
    FOR_EACH(row, 2) {
      float maximum = at(scores, row, 0);
      FOR_EACH(i, kCount / 2) maximum = fmaxf(maximum, at(scores, row, i));
      FOR_EACH(i, 2) maximum = fmaxf(maximum, __shfl_xor_sync(~0u, maximum, 1 << i));
      maximum = __fmul_rn(maximum, unit);
      grows[row] = maximum > maxima[row] + kSlack;
      decays[row] = grows[row] ? exp2_fast((maxima[row] - maximum) * kLog2OfE) : 1;
      maxima[row] = grows[row] ? maximum : maxima[row];
      totals[row] *= decays[row];
    }
    has_decay = __any_sync(~0u, grows[0] || grows[1]);
  }

  /// A huge shift, such as a mask's lowest float, is subtracted by itself.
  template <int kCount>
  static DEVICE void subtract_huge_shifts(float (&scores)[kCount], float (&shifts)[2], float (&units)[2]) {
    if (!__any_sync(~0u, fmaxf(fabsf(shifts[0]), fabsf(shifts[1])) > kLargestFusedShift)) return;
    FOR_EACH(row, 2) {
      const bool is_huge = fabsf(shifts[row]) > kLargestFusedShift;
      const float factor = is_huge ? units[row] : 1;
      const float shift = is_huge ? shifts[row] : 0;
      FOR_EACH(i, kCount / 2) at(scores, row, i) = __fmul_rn(at(scores, row, i), factor) - shift;
      units[row] = is_huge ? 1 : units[row];
      shifts[row] = is_huge ? 0 : shifts[row];
    }
  }

  /// Brings what was summed before the last `exponentiate` to the present maxima.
  template <int kCount>
  DEVICE void rescale(float (&sums)[kCount]) const {
    if (!has_decay) return;
    FOR_EACH(row, 2) FOR_EACH(i, kCount / 2) at(sums, row, i) *= decays[row];
  }

  /// Over the four threads that share the row.
  DEVICE float total(int row) const {
    float sum = totals[row];
    FOR_EACH(i, 2) sum += __shfl_xor_sync(~0u, sum, 1 << i);
    return sum;
  }
};

/// Divides a row's sums by its total, or gives the zeros that `Attention::nan_rows` asks for.
struct Normaliser {
  bool is_zero;
  float inverse;

  DEVICE Normaliser(float total, const Sizes& sizes)
      : is_zero(kZeroesNanRows      ? !(total > 0)
                : kZeroesMaskedRows ? total == 0
                                    : sizes.keys == 0),
        inverse(__fdividef(1, total)) {}

  DEVICE float single(float sum) const { return is_zero ? 0 : sum * inverse; }
  DEVICE u32 pair(float first, float second) const {
    return is_zero ? 0 : pack_pair(first * inverse, second * inverse);
  }
};

/// The weights of 16 keys, as the A operand of an MMA.
DEVICE void pack_weights(u32 (&packed)[4], const float* slab, int step) {
  FOR_EACH(i, 4) packed[i] = pack_pair(slab[8 * step + 2 * i], slab[8 * step + 2 * i + 1]);
}

}  // namespace kernels

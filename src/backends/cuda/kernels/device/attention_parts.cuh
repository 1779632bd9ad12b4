// The softmax over parts of a query's keys, and how parts merge. Warps leave theirs in shared memory, and the blocks of
// a split-KV launch in the workspace. A part is a row of floats: the weighted sums of values, the maximum, the total.
#pragma once

#include "backends/cuda/kernels/device/attention_softmax.cuh"

namespace kernels {

/// Eight elements of the result.
using ResultVector = Pack<u32, USES_TF32 ? 8 : 4>;

/// Of a part in the workspace, which is [rows of the result, splits, kSplitFloats].
constexpr int kSplitFloats = kValueSize + 8;

/// Eight columns of a part.
struct PartVector {
  float maximum = MINUS_INFINITY;
  float total = 0;
  Pack<float, 8> sums = {};

  /// Merges, in order, `count` parts of `kColumns` sums that are `kStride` floats apart.
  template <int kMostParts, int kColumns, int kStride>
  static DEVICE PartVector merge(const float* parts, int count, int vector) {
    PartVector merged;
    FOR_EACH(part, kMostParts) {
      if (part < count) merged.maximum = fmaxf(merged.maximum, parts[part * kStride + kColumns]);
    }
    FOR_EACH(part, kMostParts) {
      // Loads that depend on no branch are all in flight at once.
      const float* from = parts + min(part, count - 1) * kStride;
      const auto values = reinterpret_cast<const Pack<float, 8>*>(from)[vector];
      const float total = from[kColumns + 1];
      const float weight = kMostParts == 1 ? 1 : exp2_fast((from[kColumns] - shift_for(merged.maximum)) * kLog2OfE);
      merged.total += part < count ? weight * total : 0;
      FOR_EACH(i, 8) merged.sums[i] = part < count ? fmaf(weight, values[i], merged.sums[i]) : merged.sums[i];
    }
    return merged;
  }

  DEVICE void store_split(float* part, int vector) const {
    reinterpret_cast<Pack<float, 8>*>(part)[vector] = sums;
    if (vector == 0) *reinterpret_cast<Pack<float, 2>*>(part + kValueSize) = {maximum, total};
  }

  DEVICE ResultVector normalised(const Sizes& sizes) const {
    const Normaliser normaliser(total, sizes);
    ResultVector result;
    if constexpr (USES_TF32) {
      FOR_EACH(i, 8) result[i] = __float_as_uint(normaliser.single(sums[i]));
    } else {
      FOR_EACH(i, 4) result[i] = normaliser.pair(sums[2 * i], sums[2 * i + 1]);
    }
    return result;
  }
};

}  // namespace kernels

// Values that the threads of a block exchange. Each order of combination is fixed, so results repeat exactly.
#pragma once

#include "backends/cuda/device/prelude.cuh"

constexpr u32 kWholeWarp = 0xffffffff;

/// The value that another thread of the warp has. The whole warp must call it.
template <class T>
DEVICE T value_of_lane(T value, int lane) {
  if constexpr (sizeof(T) >= 4) {
    return __shfl_sync(kWholeWarp, value, lane);
  } else {
    return T(__shfl_sync(kWholeWarp, int(value), lane));
  }
}

template <class T>
DEVICE T value_across(T value, int lane_mask) {
  if constexpr (sizeof(T) >= 4) {
    return __shfl_xor_sync(kWholeWarp, value, lane_mask);
  } else {
    return T(__shfl_xor_sync(kWholeWarp, int(value), lane_mask));
  }
}

/// Gives each member of a thread group the combination of all their values. A thread group is `kMembers` threads that
/// are `kStride` apart; the stride is a power of two, and the thread group's span is one too or a multiple of 32. The
/// whole block must call it. A thread group that spans warps needs `scratch`: `kCount * kThreads * min(kStride, 32) /
/// 32` values.
template <int kMembers, int kStride, int kThreads, int kCount, class T, class Combine>
DEVICE void reduce_in_group(T* values, void* scratch, Combine combine) {
  constexpr int kSpan = kMembers * kStride;
  UNROLL for (int distance = kStride; distance < (kSpan < 32 ? kSpan : 32); distance *= 2) {
    FOR_EACH(i, kCount) values[i] = combine(values[i], value_across(values[i], distance));
  }
  if constexpr (kSpan > 32 && kMembers > 1) {
    constexpr int kPerWarp =
        kStride < 32 ? kStride : 32;  // The thread groups in a warp, each of which has one value by now.
    constexpr int kSlots = kThreads / 32 * kPerWarp;
    constexpr int kGroupSlots = kSpan / 32 * kPerWarp;
    T* const slots = static_cast<T*>(scratch);
    if (threadIdx.x % 32 < kPerWarp) {
      FOR_EACH(i, kCount) slots[i * kSlots + threadIdx.x / 32 * kPerWarp + threadIdx.x % 32] = values[i];
    }
    __syncthreads();
    FOR_EACH(i, kCount) {
      const T* const first = slots + i * kSlots + threadIdx.x / kSpan * kGroupSlots + threadIdx.x % kStride;
      values[i] = first[0];
      UNROLL for (int slot = kStride; slot < kGroupSlots; slot += kStride) values[i] = combine(values[i], first[slot]);
    }
    __syncthreads();
  }
}

// Scattering, with the result of applying the updates one by one. `places` has the offset that each update goes to, or
// -1. The includer defines `Element`, `Value` and `combine(a, b)`.
//
// To replace, the last update for each place claims it with an integer maximum. To combine, the updates are sorted by
// place, and one thread walks through all those of a place.
#pragma once

#include "backends/cuda/primitives/parameters.cuh"

DEVICE void copy_data(const Element* data, Element* out, i64 count, i64 thread) {
  constexpr int kWidth = 16 / sizeof(Element);
  using Vector = Packed<Element, kWidth>;
  if (thread < count / kWidth) reinterpret_cast<Vector*>(out)[thread] = reinterpret_cast<const Vector*>(data)[thread];
  if (thread < count % kWidth) out[count - 1 - thread] = data[count - 1 - thread];
}

DEVICE void combine_sorted(const Element* updates, const i64* places, const i64* order, Element* out, i64 count,
                           i64 first) {
  const i64 place = places[order[first]];
  if (place < 0 || (first > 0 && places[order[first - 1]] == place)) return;
  Element result = out[place];
  for (i64 i = first; i < count && places[order[i]] == place; ++i) {
    assign(result, combine(widen(result), widen(updates[order[i]])));
  }
  out[place] = result;
}

/// `claims` has a slot for each element of the data, and is null when combining. `order` sorts `places`.
extern "C" __global__ void __launch_bounds__(kScatterThreads)
    KERNEL_NAME(const Element* data, const Element* updates, Element* out, const i64* places, u32* claims,
                const i64* order, const i64 data_count, const i64 update_count, const ScatterPhase phase) {
  release_dependents();
  await_producers();
  const i64 thread = i64(blockIdx.x) * kScatterThreads + threadIdx.x;
  if (phase == ScatterPhase::kCopy) copy_data(data, out, data_count, thread);
  if (thread >= update_count) return;
  if (phase == ScatterPhase::kCombineSorted) return combine_sorted(updates, places, order, out, update_count, thread);
  const i64 place = places[thread];
  if (claims == nullptr || place < 0) return;
  if (phase == ScatterPhase::kCopy) claims[place] = 0;
  if (phase == ScatterPhase::kClaim) atomicMax(&claims[place], u32(thread));
  if (phase == ScatterPhase::kWriteClaimed && claims[place] == thread) out[place] = updates[thread];
}

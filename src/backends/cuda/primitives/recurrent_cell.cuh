// What the kernels of a recurrence share. `recurrence.cpp` defines the constants.
#pragma once

#include "backends/cuda/device/math.cuh"

constexpr int kStateSize = kStates * kHidden;

/// A lane's part of the weights of one hidden unit, as `kCount` chunks for each gate.
template <class Chunk, int kCount, Chunk (*kLoad)(const f32*, int)>
struct UnitWeights {
  const f32* first_gate;
  Chunk held[kGates][kHoldsWeights ? kCount : 1];

  /// It also waits for the kernels before this one, as late as it can.
  DEVICE UnitWeights(const f32* weights, int unit) : first_gate(weights + i64(unit) * kHidden) {
    if constexpr (!kHasConstantWeights) grid_dependency_wait();
    if constexpr (kHoldsWeights) FOR_EACH(gate, kGates) FOR_EACH(chunk, kCount) held[gate][chunk] = load(gate, chunk);
    if constexpr (kHasConstantWeights) grid_dependency_wait();
  }

  DEVICE Chunk load(int gate, int chunk) const { return kLoad(first_gate + i64(gate) * kHidden * kHidden, chunk); }
  DEVICE Chunk get(int gate, int chunk) const { return kHoldsWeights ? held[gate][chunk] : load(gate, chunk); }
};

/// As `RecurrentCell` describes. `state` is the last one that the cell has: c, or else h.
DEVICE void apply_cell(const f32 (&x)[kGates], const f32 (&r)[kGates], f32 state, f32* next) {
  const auto opening = [&](int gate) { return sigmoid(x[gate] + r[gate]); };
  const int last = kGates - 1;
  if constexpr (kGates == 4) {
    const f32 c = opening(2) * state + opening(0) * tanhf(x[last] + r[last]);
    next[0] = opening(1) * tanhf(c);
    next[kHidden] = c;
  } else if constexpr (kGates == 3) {
    next[0] = (1 - opening(0)) * tanhf(x[last] + opening(1) * r[last]) + opening(0) * state;
  } else {
    const f32 sum = x[0] + r[0];
    next[0] = !kIsRelu ? tanhf(sum) : sum < 0 ? 0 : sum;
  }
}

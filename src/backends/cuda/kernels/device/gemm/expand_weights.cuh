// Writes quantised weights out as a dense [N, K], for a GEMM of many rows. A warp does one step of one tile.
#pragma once

#include "backends/cuda/kernels/device/gemm/quantized_loader.cuh"

namespace kernels {

template <class Weights, class Element>
DEVICE void expand_weights(const Weights& weights, Element* dense) {
  constexpr int kRun = Weights::kRun;
  const int lane = threadIdx.x % 32;
  const u32 warp = blockIdx.x * (blockDim.x / 32) + threadIdx.x / 32;
  const int tile = warp / Weights::kSteps;
  const int step = warp % Weights::kSteps;
  typename Weights::Fragment fragment;
  weights.cursor(min(tile, Weights::kTiles - 1), step, lane).load(fragment, 0);
  grid_dependency_wait();
  release_dependents();
  FOR_EACH(half, 2) FOR_EACH(run, 16 / kRun) {
    const int span = run * 4 * kRun / Weights::kSpan;
    f32 values[kRun];
    FOR_EACH(i, kRun) {
      const u32 pair = fragment.template pair<HalfPair<false>>(half, (run * kRun + i) / 2);
      values[i] = widen(f16{u16(pair >> i % 2 * 16)});
      if constexpr (Weights::kHasFloatZeros) values[i] -= fragment.excess(span, half);
      values[i] *= fragment.scale(span, half);
    }
    const int column = tile * 16 + half * 8 + lane / 4;
    const int k = step * 64 + Weights::run_start(run, lane);
    if (column >= Weights::kN || k >= Weights::kK) continue;
    Element* const to = dense + (i64)column * Weights::kK + k;
    if constexpr (Weights::kK % kRun == 0) {
      store_pack(to, values);
    } else {
      FOR_EACH(i, kRun) if (k + i < Weights::kK) assign(to[i], values[i]);
    }
  }
}

}  // namespace kernels

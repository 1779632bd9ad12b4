// The sum of two GEMMs with the same rows and columns, as one `HopperGemm` whose K runs through both.
#pragma once

#include "backends/cuda/kernels/device/gemm/hopper_gemm.cuh"

namespace kernels {

/// Both are a `TmaTile` of the same size, with one tap to a step.
template <class First, class Second>
struct SummedTile : First {
  static constexpr int kSteps = First::kSteps + Second::kSteps;
  static constexpr int kMmasPerTap =
      First::kMmasPerTap < Second::kMmasPerTap ? Second::kMmasPerTap : First::kMmasPerTap;
};

struct TensorMapPair {
  TensorMap first;
  TensorMap second;
};

DEVICE void prefetch_tensor_map(const TensorMapPair& maps) {
  prefetch_tensor_map(maps.first);
  prefetch_tensor_map(maps.second);
}

/// A loader of A that takes `kFirstSteps` from one loader, and the rest from another.
template <class First, int kFirstSteps, class Second>
struct ConcatenatedLoader {
  using Source = TensorMapPair;
  static constexpr int kBytes = First::kBytes;
  static constexpr int kStageBytes = First::kStageBytes;

  First first;
  Second second;
  int first_steps_left;

  template <class Sizes>
  DEVICE ConcatenatedLoader(const Sizes& sizes, const TilePosition& tile, u32 step)
      : first(sizes, tile, step),
        second(sizes, tile, max((int)step - kFirstSteps, 0)),
        first_steps_left(kFirstSteps - (int)step) {}

  template <bool kStartsMidway>
  DEVICE void settle() {
    first.template settle<kStartsMidway>();
    second.template settle<kStartsMidway>();
  }

  DEVICE void load(const Source& maps, u32 to, u32 barrier) {
    if (first_steps_left-- > 0) {
      first.load(maps.first, to, barrier);
    } else {
      second.load(maps.second, to, barrier);
    }
  }

  static DEVICE u64 describe(u32 address) { return First::describe(address); }
  static DEVICE constexpr int offset(int tap, int k) { return First::offset(tap, k); }
};

}  // namespace kernels

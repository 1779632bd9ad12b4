// A GEMM by mma.sync, for every GPU from Turing on. A block makes one tile, and all its threads both fill a ring of
// stages and multiply them. B is constant, and packed as fragments.
#pragma once

#include "backends/cuda/kernels/device/gemm/gather_loader.cuh"
#include "backends/cuda/kernels/device/gemm/tile_writer.cuh"
#include "backends/cuda/kernels/device/gemm/warp_mma.cuh"

namespace kernels {

/// A block's warps along each axis of its tile. Those along K keep a GEMM of a few rows, which only streams its
/// weights, busy.
template <int M, int N, int K>
struct WarpLayout {
  static constexpr int kM = M;
  static constexpr int kN = N;
  static constexpr int kK = K;
  static constexpr int kThreads = 32 * M * N * K;
};

template <class Tile, class Loader, class Mma, class Warps, int kStages, class Output>
struct WarpGemm {
  using Shape = typename Tile::Shape;
  using Sizes = typename Tile::Sizes;
  using Sum = typename Output::Sum;
  using A = const char*;
  using B = const Fragment*;

  static constexpr int kThreads = Warps::kThreads;
  static constexpr int kSteps = divide_up(Shape::kTaps * Shape::kChannels, Tile::kK);
  static constexpr int kSlabs = Tile::kM / 16 / Warps::kM;
  static constexpr int kWarpColumns = Tile::kN / Warps::kN;
  static constexpr int kStageMmas = Tile::kRowBytes / kMmaBytes;
  static constexpr int kStageFragments = kStageMmas * Tile::kN / 16 * 32;

  using Writer = TileWriter<Output, kSlabs, kWarpColumns, 32>;

  struct Stage {
    Fragment b[kStageFragments];
    typename Loader::Stage a;
  };
  union SharedMemory {
    Stage stages[kStages];
    Pack<Sum, 4> partials[Warps::kK > 1 ? Warps::kK * Tile::kM * Tile::kN / 4 : 1];
  };
  static constexpr int kSharedBytes = sizeof(SharedMemory);

  struct Warp {
    int lane = threadIdx.x % 32;
    int first_row = threadIdx.x / 32 % Warps::kM * kSlabs * 16;
    int first_column = threadIdx.x / 32 / Warps::kM % Warps::kN * kWarpColumns;
    int slice = Warps::kK > 1 ? threadIdx.x / 32 / Warps::kM / Warps::kN : 0;  ///< Of K.
    typename Writer::Sums sums = {};

    DEVICE void multiply(const Stage& stage) {
      FOR_EACH(i, kStageMmas / Warps::kK) {
        const int k = i * Warps::kK + slice;
        typename Mma::A a[kSlabs];
        FOR_EACH(slab, kSlabs) {
          u32 rows[4];
          load_matrices(rows,
                        shared_address(&stage.a[first_row + slab * 16 + lane % 16][k * kMmaBytes + lane / 16 * 16]));
          a[slab] = Mma::prepare(rows);
        }
        FOR_EACH(pair, kWarpColumns / 16) {
          const Fragment b = stage.b[(k * Tile::kN / 16 + first_column / 16 + pair) * 32 + lane];
          FOR_EACH(slab, kSlabs) multiply_fragment<Mma>(sums[slab] + 8 * pair, a[slab], b);
        }
      }
    }

    /// Leaves the totals with the warps of the first slice.
    DEVICE void add_slices(SharedMemory& shared) {
      constexpr int kSliceThreads = kThreads / Warps::kK;
      constexpr int kQuads = kWarpColumns / 8;
      __syncthreads();
      FOR_EACH(slab, kSlabs) FOR_EACH(quad, kQuads) {
        const Sum* from = sums[slab] + 4 * quad;
        shared.partials[(slab * kQuads + quad) * kThreads + threadIdx.x] = {from[0], from[1], from[2], from[3]};
      }
      __syncthreads();
      if (slice > 0) return;
      FOR_EACH(other, Warps::kK - 1) FOR_EACH(slab, kSlabs) FOR_EACH(quad, kQuads) {
        const auto part =
            shared.partials[(slab * kQuads + quad) * kThreads + (other + 1) * kSliceThreads + threadIdx.x];
        FOR_EACH(i, 4) sums[slab][4 * quad + i] += part[i];
      }
    }
  };

  static constexpr int kThreadFragments = divide_up(kStageFragments, kThreads);

  /// Calls `visit(i, fragment)` for each fragment of a stage that this thread copies.
  template <class Visit>
  static DEVICE void for_each_fragment(Visit visit) {
    FOR_EACH(i, kThreadFragments) {
      const int fragment = i * kThreads + threadIdx.x;
      if (fragment < kStageFragments) visit(i, fragment);
    }
  }

  /// cp.async fills all the other stages while one is multiplied.
  struct MultistageMainloop {
    Stage (&stages)[kStages];
    B weights;

    DEVICE void load_b(Stage& stage, int step) const {
      for_each_fragment([&](int /*i*/, int fragment) {
        copy_async(shared_address(&stage.b[fragment]), weights + (i64)step * kStageFragments + fragment);
      });
    }

    DEVICE void start_b() const { FOR_EACH(step, lesser(kStages - 1, kSteps)) load_b(stages[step], step); }

    DEVICE void start_a(const Loader& a, const Sizes& sizes) const {
      FOR_EACH(step, kStages - 1) {
        if (step < kSteps) a.load(stages[step].a, sizes, step);
        commit_copies();
      }
    }

    DEVICE void run(Warp& warp, const Loader& a, const Sizes& sizes) const {
#pragma unroll 1
      for (u32 step = 0; step < kSteps; ++step) {
        wait_for_copies<kStages - 2>();
        __syncthreads();
        if (const u32 next = step + kStages - 1; next < kSteps) {
          load_b(stages[next % kStages], next);
          a.load(stages[next % kStages].a, sizes, next);
        }
        commit_copies();
        warp.multiply(stages[step % kStages]);
      }
    }
  };

  /// Without cp.async, the next step's operands come into registers while this step is multiplied.
  struct DoubleBufferedMainloop {
    Stage (&stages)[kStages];
    B weights;
    StagedCopy<sizeof(Fragment)> staged_b[kThreadFragments];
    typename Loader::Staged staged_a;

    DEVICE void fetch_b(int step) {
      for_each_fragment(
          [&](int i, int fragment) { staged_b[i].fetch(weights + (i64)step * kStageFragments + fragment); });
    }

    DEVICE void start_b() { fetch_b(0); }
    DEVICE void start_a(const Loader& a, const Sizes& sizes) { a.fetch(staged_a, sizes, 0); }

    DEVICE void run(Warp& warp, const Loader& a, const Sizes& sizes) {
#pragma unroll 1
      for (u32 step = 0; step < kSteps; ++step) {
        // Every warp has passed the last step's barrier, so none still reads this stage.
        Stage& stage = stages[step % 2];
        for_each_fragment([&](int i, int fragment) { staged_b[i].store(shared_address(&stage.b[fragment])); });
        Loader::store(stage.a, staged_a);
        __syncthreads();
        if (step + 1 < kSteps) {
          fetch_b(step + 1);
          a.fetch(staged_a, sizes, step + 1);
        }
        warp.multiply(stage);
      }
    }
  };

#if __CUDA_ARCH__ >= 800
  using Mainloop = MultistageMainloop;
#else
  using Mainloop = DoubleBufferedMainloop;
#endif

  static DEVICE void run(A images, B weights, const Sizes& sizes, const Output& output, char* memory) {
    SharedMemory& shared = *reinterpret_cast<SharedMemory*>(memory);
    const TilePosition tile{0, (int)(blockIdx.x / Tile::kNTiles) * Tile::kM, (int)(blockIdx.x % Tile::kNTiles)};
    Mainloop mainloop{shared.stages, weights + (i64)tile.n_tile * kSteps * kStageFragments};
    mainloop.start_b();
    const Loader a(images, sizes, tile);
    Warp warp;
    Writer writer;
    FOR_EACH(i, Writer::kRows) {
      const int row = tile.first_row + warp.first_row + i / 2 * 16 + Writer::row_in_slab(i, warp.lane);
      writer.rows[i] = row < sizes.rows ? row : -1;
    }
    writer.fetch_constants(output, tile.n_tile * Tile::kN + warp.first_column, warp.lane);
    grid_dependency_wait();
    release_dependents();

    mainloop.start_a(a, sizes);
    writer.fetch_activations(output);
    mainloop.run(warp, a, sizes);
    if constexpr (Warps::kK > 1) warp.add_slices(shared);
    if (warp.slice == 0) writer.finish(output, warp.sums);
  }
};

}  // namespace kernels

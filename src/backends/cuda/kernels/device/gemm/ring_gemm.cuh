// A GEMV, or a GEMM of up to 64 rows, whose weights stream through a ring in shared memory.
//
// A producer warp fills the ring by TMA, and never waits for the kernels before. A block takes about half of a
// multiprocessor, so it starts while they still run, and memory stays busy across the boundary between kernels.
//
// A block takes its panels of columns in turn. Its warps share a panel's tiles and split K, and so may the blocks of a
// cluster. All add their sums in a fixed order.
#pragma once

#include "backends/cuda/kernels/device/gemm/quantized_gemm.cuh"
#include "backends/cuda/kernels/device/gemm/ring_stages.cuh"

namespace kernels {

/// The prologue of a GEMV that has none.
template <class Element, int kK, int kThreads>
struct CopiedRow {
  const Element* x;

  DEVICE void run(Element* row) const {
    using Vector = Pack<u32, 4>;
    constexpr int kVectors = kK / 8, kTurns = divide_up(kVectors, kThreads);
    grid_dependency_wait();
    Vector vectors[kTurns];
    FOR_EACH(i, kTurns) vectors[i] = reinterpret_cast<const Vector*>(x)[min(i * kThreads + threadIdx.x, kVectors - 1)];
    FOR_EACH(i, kTurns)
    if (const int at = i * kThreads + threadIdx.x; at < kVectors) reinterpret_cast<Vector*>(row)[at] = vectors[i];
  }
};

/// When a kernel loads what it does not need yet, and when the next one starts to.
template <int StagesInFlight, int PrefetchedStages, int HandoverStages>
struct RingPacing {
  static constexpr int kStagesInFlight = StagesInFlight;      ///< While the ring first fills.
  static constexpr int kPrefetchedStages = PrefetchedStages;  ///< Into L2, after that.
  /// The next kernel starts when so many stages are left to request. Its ring then fills while memory would be idle.
  static constexpr int kHandoverStages = HandoverStages;
};

/// With one row, that stays in shared memory, and a prologue computes it. More rows go through the ring, from a second
/// producer warp, and `kMulticast` blocks of a cluster load a share of them each for all. A stage has `kWarpSteps`
/// steps of each warp. K is whole steps, and the activations have 16 bits.
template <class Weights, template <class, int, int> class StageOf, class Activations, class Epilogue, int kRows,
          int kTiles, int kNWarps, int kKWarps, int kWarpSteps, int kStages, int kSplits, int kMulticast, class Pacing>
class RingGemm {
  static constexpr int kRowTiles = divide_up(kRows, 8);
  static constexpr int kWarps = kNWarps * kKWarps;
  static constexpr int kPanelTiles = kTiles * kNWarps;
  static constexpr int kColumns = 16 * kPanelTiles;
  static constexpr int kPanels = divide_up(Weights::kTiles, kPanelTiles);
  static constexpr int kStageSteps = kWarpSteps * kKWarps;
  static constexpr int kChunks = divide_up(Weights::kSteps, kStageSteps* kSplits);  ///< Stages of a block's panel.
  static constexpr bool kHasWholeChunks = kChunks * kStageSteps * kSplits == Weights::kSteps;
  static constexpr int kWidth = Epilogue::kWidth;
  static constexpr int kStagesInFlight = Pacing::kStagesInFlight;
  static constexpr int kPrefetchedStages = Pacing::kPrefetchedStages;
  static constexpr int kHandoverStages = Pacing::kHandoverStages;

  using Mma = QuantizedGemm<Weights, Activations, Epilogue, kRowTiles, kTiles, kNWarps, kKWarps, 1, 1>;
  using Stage = StageOf<Weights, kPanelTiles, kStageSteps>;
  using RowBox = SwizzledBox<kRows>;

  static constexpr int kRowsAt = Stage::kBytes;
  static constexpr int kRowBytes = kRows == 1 ? 0 : kStageSteps * RowBox::kStepBytes;
  static constexpr int kStageBytes = kRowsAt + kRowBytes;

  /// The padding spreads a warp's stores over all the banks.
  using Partials = float[kKWarps][kRows][kColumns + 4];
  // A block of several rows has one panel, so its partials can replace the ring.
  static constexpr int kRowAt = kStages * kStageBytes;
  static constexpr int kPartialsAt = kRows == 1 ? kRowAt + 2 * Weights::kK : 0;
  static constexpr int kBarriersAt = clamped(kPartialsAt + (kRows == 1 ? 2 : 1) * sizeof(Partials), kRowAt, 1 << 30);

 public:
  using Element = typename Activations::Type;
  using Source = typename Stage::Source;
  static constexpr int kConsumers = 32 * kWarps;
  static constexpr int kThreads = kConsumers + (kRows == 1 ? 32 : 64);
  static constexpr int kSharedBytes = kBarriersAt + 4 * 8 * kStages;

  /// `x` is a prologue for one row, and otherwise the rows' tensor map.
  template <class Rows>
  static DEVICE void run(const Rows& x, const Source& weights, int rows, const Epilogue& epilogue, char* memory) {
    const RingGemm block(memory);
    if (block.panels_ * kChunks <= kHandoverStages) release_dependents();
    if (block.warp_ == kWarps) Stage::prepare(weights);
    if (threadIdx.x < kStages) {
      init_barrier(block.has_weights(threadIdx.x), 1);
      init_barrier(block.has_rows(threadIdx.x), 1);
      init_barrier(block.is_free(threadIdx.x), kConsumers);
      init_barrier(block.is_free_in_all(threadIdx.x), kMulticast);
      publish_barriers();
    }
    __syncthreads();
    if constexpr (kMulticast > 1) sync_cluster();
    if (block.warp_ < kWarps) {
      block.consume(x, block.is_idle_ ? 0 : rows, epilogue);
    } else if (block.warp_ == kWarps) {
      block.produce_weights(weights);
    } else if constexpr (kRows > 1) {
      if (is_elected()) block.produce_rows(x);
    }
  }

 private:
  DEVICE explicit RingGemm(char* memory) : memory_(memory) {
    const u32 owner = blockIdx.x / kSplits;
    first_panel_ = kRows == 1 ? owner * kPanels / gridDim.x : owner;
    panels_ = kRows == 1 ? (owner + 1) * kPanels / gridDim.x - first_panel_ : owner < kPanels;
    is_idle_ = panels_ == 0;
    // The last panel's partner loads its share of the rows even so. It repeats another panel, and drops the sums.
    if (kMulticast > 1 && is_idle_ && owner / kMulticast * kMulticast < kPanels) first_panel_ %= kPanels, panels_ = 1;
  }

  DEVICE u32 has_weights(int slot) const { return shared_address(memory_) + kBarriersAt + 8 * slot; }
  DEVICE u32 has_rows(int slot) const { return has_weights(kStages + slot); }
  DEVICE u32 is_free(int slot) const { return has_weights(2 * kStages + slot); }
  DEVICE u32 is_free_in_all(int slot) const { return has_weights(3 * kStages + slot); }

  static DEVICE int first_step(int chunk) { return (blockIdx.x % kSplits * kChunks + chunk) * kStageSteps; }
  static DEVICE int step_count(int chunk) {
    return kHasWholeChunks ? kStageSteps : clamped(Weights::kSteps - first_step(chunk), 0, kStageSteps);
  }

  DEVICE StagePart part_of(u32 stage) const {
    return {(first_panel_ + stage / kChunks) * kPanelTiles, (u32)first_step(stage % kChunks),
            (u32)step_count(stage % kChunks)};
  }

  /// A deep queue at the memory delays the loads on which the running kernel's progress depends. So the ring first
  /// fills at the pace at which stages arrive, and the stages after it are prefetched into L2 at the pace of memory.
  DEVICE void produce_weights(const Source& weights) const {
    const u32 stages = panels_ * kChunks;
    for (u32 stage = 0; stage < stages; ++stage) {
      const u32 slot = stage % kStages;
      if (stage + kHandoverStages == stages) release_dependents();
      if (stage == kStages) prefetch(weights, stages);
      if (stage >= kStages) {
        wait_for_phase(is_free(slot), (stage / kStages - 1) % 2);
      } else if (stage >= kStagesInFlight) {
        wait_for_phase(has_weights(stage - kStagesInFlight), 0);
      }
      Stage::load(weights, part_of(stage), shared_address(memory_) + slot * kStageBytes, has_weights(slot));
    }
  }

  DEVICE void prefetch(const Source& weights, u32 stages) const {
    if constexpr (kPrefetchedStages > 0) {
      constexpr int kBytesPerCycle = 16;
      wait_for_phase(has_weights(kStages - 1), 0);
      for (u32 stage = kStages; stage < min(stages, kStages + kPrefetchedStages); ++stage) {
        Stage::prefetch(weights, part_of(stage));
        const u32 start = clock();
        while (__all_sync(~0u, (u32)clock() - start < kRowsAt / kBytesPerCycle)) {
          if (__any_sync(~0u, has_phase_ended(is_free(0), 0))) return;
          __nanosleep(64);
        }
      }
    }
  }

  static DEVICE bool has_phase_ended(u32 barrier, u32 parity) {
    u32 has_ended;
    asm volatile("{ .reg .pred p; mbarrier.test_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                 : "=r"(has_ended)
                 : "r"(barrier), "r"(parity)
                 : "memory");
    return has_ended;
  }

  DEVICE void produce_rows(const TensorMap& x) const {
    constexpr int kShareSteps = kStageSteps / kMulticast;
    const u32 split = blockIdx.x % kSplits, share = blockIdx.x / kSplits % kMulticast * kShareSteps;
    u32 receivers = 0;
    FOR_EACH(i, kMulticast) receivers |= 1 << (split + i * kSplits);
    prefetch_tensor_map(x);
    grid_dependency_wait();
#pragma unroll 1
    for (u32 chunk = 0; chunk < panels_ * kChunks; ++chunk) {
      const u32 slot = chunk % kStages, parity = (chunk / kStages - 1) % 2;
      const u32 to = shared_address(memory_) + slot * kStageBytes + kRowsAt + share * RowBox::kStepBytes;
      if (chunk >= kStages) wait_for_phase(is_free(slot), parity);
      arrive_expecting(has_rows(slot), kRowBytes);
      if constexpr (kMulticast == 1) {
        RowBox::load(to, x, first_step(chunk), has_rows(slot));
      } else {
        if (chunk >= kStages) {
          FOR_EACH(i, kMulticast) arrive_in_cluster(in_block(is_free_in_all(slot), split + i * kSplits));
          wait_for_phase(is_free_in_all(slot), parity);
        }
        RowBox::multicast(to, x, first_step(chunk) + share, has_rows(slot), receivers);
      }
    }
  }

  DEVICE void multiply_stage(typename Mma::Sums& sums, int slot, int chunk) const {
    const char* const stage = memory_ + slot * kStageBytes;
    FOR_EACH(turn, kWarpSteps) {
      const u32 step = turn * kKWarps + warp_ % kKWarps;
      if (!kHasWholeChunks && step >= step_count(chunk)) break;
      typename Mma::RowFragment x[kRowTiles];
      FOR_EACH(r, kRowTiles) FOR_EACH(block, 2) {
        const u32 vector = Stage::vector_of(block);
        const Pack<u32, 4> words =
            kRows == 1
                ? reinterpret_cast<const Pack<u32, 4>*>(memory_ + kRowAt)[(first_step(chunk) + step) * 8 + vector]
                : RowBox::read(stage + kRowsAt, step, 8 * r + lane_ / 4, vector);
        FOR_EACH(i, 4) x[r][4 * block + i] = words[i];
      }
      typename Weights::Fragment w[kTiles];
      FOR_EACH(i, kTiles) w[i] = Stage::read(stage, warp_ / kKWarps * kTiles + i, step, first_step(chunk));
      Mma::multiply(sums, w, x);
    }
  }

  /// What a thread gives the epilogue at a time. The blocks of a cluster share a panel's pieces.
  struct Piece {
    static constexpr int kOfBlock = divide_up(kRows * kColumns / kWidth, kSplits);
    static constexpr int kTurns = divide_up(kOfBlock, kConsumers);
    int row;
    int in_panel;
    int column;
    bool exists;

    DEVICE Piece(int panel, int turn, int rows) {
      const u32 own = turn * kConsumers + threadIdx.x, index = blockIdx.x % kSplits * kOfBlock + own;
      row = kRows == 1 ? 0 : index / (kColumns / kWidth);
      in_panel = index % (kColumns / kWidth) * kWidth;
      column = panel * kColumns + in_panel;
      exists = own < kOfBlock && row < rows && column < Weights::kN;
    }
  };
  using Loaded = typename Epilogue::Loaded[Piece::kTurns];

  template <class Visitor>
  static DEVICE void for_each_piece(int panel, int rows, Visitor visit) {
    FOR_EACH(turn, Piece::kTurns) if (const Piece piece(panel, turn, rows); piece.exists) visit(piece, turn);
  }

  template <class Rows>
  DEVICE void consume(const Rows& x, int rows, const Epilogue& epilogue) const {
    if constexpr (kRows == 1) {
      x.run(reinterpret_cast<Element*>(memory_ + kRowAt));
      sync_threads<kConsumers>();
    } else {
      grid_dependency_wait();
    }
    u32 slot = 0, parity = 0;
    for (int panel = first_panel_; panel < first_panel_ + panels_; ++panel) {
      Loaded loaded;
      for_each_piece(panel, rows, [&](const Piece& piece, int turn) {
        epilogue.load_constants(0, piece.row, piece.column, loaded[turn]);
        epilogue.load_activations(0, piece.row, piece.column, loaded[turn]);
      });
      typename Mma::Sums sums = {};
      constexpr int kUnrolled = kChunks <= 4 && kWarpSteps * kTiles * kRowTiles == 1 ? kChunks : 1;
#pragma unroll kUnrolled
      for (int chunk = 0; chunk < kChunks; ++chunk) {
        wait_for_phase(has_weights(slot), parity);
        if (kRows > 1) wait_for_phase(has_rows(slot), parity);
        multiply_stage(sums, slot, chunk);
        // Without this fence the arrival can overtake the loads before it, and TMA then overwrites what they read.
        publish_shared_writes();
        arrive(is_free(slot));
        if (++slot == kStages) slot = 0, parity ^= 1;
      }
      finish(panel, rows, sums, epilogue, loaded);
    }
  }

  DEVICE void finish(int panel, int rows, const typename Mma::Sums& sums, const Epilogue& epilogue,
                     const Loaded& loaded) const {
    Partials& partials = reinterpret_cast<Partials*>(memory_ + kPartialsAt)[kRows == 1 ? panel % 2 : 0];
    if (kRows > 1) sync_threads<kConsumers>();
    FOR_EACH(tile, kTiles) FOR_EACH(r, kRowTiles) FOR_EACH(i, 4) {
      const int row = 8 * r + lane_ % 4 * 2 + i % 2, column = (warp_ / kKWarps * kTiles + tile) * 16 + i / 2 * 8;
      if (kRows > 1 || row == 0) partials[warp_ % kKWarps][row][column + lane_ / 4] = sums[tile][r][i];
    }
    if constexpr (kSplits > 1) {  // The producers have exited, which counts as arriving.
      asm volatile("barrier.cluster.arrive;\nbarrier.cluster.wait;" ::: "memory");
    } else {
      sync_threads<kConsumers>();
    }
    for_each_piece(panel, rows, [&](const Piece& piece, int turn) {
      float totals[kWidth] = {};
      FOR_EACH(split, kSplits) FOR_EACH(slice, kKWarps) {
        const float* from = &partials[slice][piece.row][piece.in_panel];
        if constexpr (kSplits > 1) {
          const u32 first_rank = blockIdx.x / kSplits % kMulticast * kSplits;
          from = static_cast<const float*>(__cluster_map_shared_rank(from, first_rank + split));
        }
        const auto part = *reinterpret_cast<const Pack<float, kWidth>*>(from);
        FOR_EACH(i, kWidth) totals[i] += part[i];
      }
      epilogue.finish(0, piece.row, piece.column, totals, loaded[turn]);
    });
    if constexpr (kSplits > 1) sync_cluster();
  }

  char* const memory_;
  const u32 lane_ = threadIdx.x % 32;
  const u32 warp_ = warp_number();
  int first_panel_;
  int panels_;
  bool is_idle_;
};

}  // namespace kernels

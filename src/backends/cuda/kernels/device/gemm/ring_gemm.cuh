// A GEMV, or a GEMM of up to 64 rows, whose packed weights stream through a ring in shared memory.
//
// A producer warp fills the ring by TMA, and never waits for the kernels before. A block takes about half of a
// multiprocessor, so it starts while they still run, and memory stays busy across the boundary between kernels.
//
// A block takes its panels of columns in turn. Its warps share a panel's tiles and split K, and so may the blocks of a
// cluster. All add their sums in a fixed order.
#pragma once

#include "backends/cuda/kernels/device/gemm/quantized_gemm.cuh"
#include "backends/cuda/kernels/device/hopper.cuh"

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

/// With one row, that stays in shared memory, and a prologue computes it. More rows go through the ring, from a second
/// producer warp. A stage has `kWarpSteps` steps of each warp. K is whole steps, and the activations have 16 bits.
template <class Weights, class Activations, class Epilogue, int kRows, int kTiles, int kNWarps, int kKWarps,
          int kWarpSteps, int kStages, int kSplits, int kStagesInFlight, int kPrefetchedStages>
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

  using Mma = QuantizedGemm<Weights, Activations, Epilogue, kRowTiles, kTiles, kNWarps, kKWarps, 1, 1>;
  using Vector = Pack<u32, 4>;
  using Scales = typename Weights::Scales;
  using Zeros = typename Weights::Zeros;

  // A tile's part of a stage is its codes, its scales and its zero points.
  static constexpr int kStepBytes = 512 * Weights::kStepVectors;
  static constexpr int kScaleBytes = Weights::kHasScales ? 8 * sizeof(Scales) : 0;
  static constexpr int kZeroBytes = Weights::kHasZeros ? 8 * sizeof(Zeros) : 0;
  static constexpr int kStageRecords = (kStageSteps + Weights::kStepsPerRecord - 2) / Weights::kStepsPerRecord + 1;
  static constexpr int kScalesAt = kStageSteps * kStepBytes;
  static constexpr int kZerosAt = kScalesAt + kStageRecords * kScaleBytes;
  static constexpr int kTileBytes = kZerosAt + kStageRecords * kZeroBytes;
  static constexpr int kRowsAt = kPanelTiles * kTileBytes;
  static constexpr int kStageBytes = kRowsAt + (kRows == 1 ? 0 : kStageSteps * kRows * 128);

  /// The padding spreads a warp's stores over all the banks.
  using Partials = float[kKWarps][kRows][kColumns + 4];
  // A block of several rows has one panel, so its partials can replace the ring.
  static constexpr int kRowAt = kStages * kStageBytes;
  static constexpr int kPartialsAt = kRows == 1 ? kRowAt + 2 * Weights::kK : 0;
  static constexpr int kBarriersAt = clamped(kPartialsAt + (kRows == 1 ? 2 : 1) * sizeof(Partials), kRowAt, 1 << 30);

 public:
  using Element = typename Activations::Type;
  static constexpr int kConsumers = 32 * kWarps;
  static constexpr int kThreads = kConsumers + (kRows == 1 ? 32 : 64);
  static constexpr int kSharedBytes = kBarriersAt + 3 * 8 * kStages;

  /// `x` is a prologue for one row, and otherwise the rows' address.
  template <class Rows>
  static DEVICE void run(const Rows& x, const Weights& weights, int rows, const Epilogue& epilogue, char* memory) {
    release_dependents();
    const RingGemm block(memory);
    if (threadIdx.x < kStages) {
      init_barrier(block.has_weights(threadIdx.x), 1);
      init_barrier(block.has_rows(threadIdx.x), 32);
      init_barrier(block.is_free(threadIdx.x), kWarps);
      publish_barriers();
    }
    __syncthreads();
    if (block.warp_ < kWarps) {
      block.consume(x, rows, epilogue);
    } else if (block.warp_ == kWarps) {
      block.produce_weights(weights);
    } else if constexpr (kRows > 1) {
      block.produce_rows(x, rows);
    }
  }

 private:
  DEVICE explicit RingGemm(char* memory) : memory_(memory) {
    const u32 owner = blockIdx.x / kSplits;
    first_panel_ = kRows == 1 ? owner * kPanels / gridDim.x : owner;
    panels_ = kRows == 1 ? (owner + 1) * kPanels / gridDim.x - first_panel_ : owner < kPanels;
  }

  DEVICE u32 has_weights(int slot) const { return shared_address(memory_) + kBarriersAt + 8 * slot; }
  DEVICE u32 has_rows(int slot) const { return has_weights(kStages + slot); }
  DEVICE u32 is_free(int slot) const { return has_weights(2 * kStages + slot); }

  static DEVICE int first_step(int chunk) { return (blockIdx.x % kSplits * kChunks + chunk) * kStageSteps; }
  static DEVICE int step_count(int chunk) {
    return kHasWholeChunks ? kStageSteps : clamped(Weights::kSteps - first_step(chunk), 0, kStageSteps);
  }

  /// One lane's copy for a stage.
  struct Run {
    const char* from;
    int to;
    int bytes;
    int stage_bytes;
  };

  DEVICE Run run_of(const Weights& weights, u32 stage) const {
    const u32 step = first_step(stage % kChunks), steps = step_count(stage % kChunks);
    const u32 record = step / Weights::kStepsPerRecord;
    const int records = steps == 0 ? 0 : (step + steps - 1) / Weights::kStepsPerRecord - record + 1;
    const int in_panel = lane_ % kPanelTiles, part = lane_ / kPanelTiles;
    // What lies past the last tile repeats it, and is dropped.
    const u64 tile = min((first_panel_ + stage / kChunks) * kPanelTiles + in_panel, Weights::kTiles - 1);
    Run run{reinterpret_cast<const char*>(weights.codes) + (tile * Weights::kSteps + step) * kStepBytes,
            in_panel * kTileBytes, part == 0 ? (int)steps * kStepBytes : 0,
            kPanelTiles * ((int)steps * kStepBytes + records * (kScaleBytes + kZeroBytes))};
    if (Weights::kHasScales && (part == 1 || part == 2)) {
      const int record_bytes = part == 1 ? kScaleBytes : kZeroBytes;
      const void* const all = part == 1 ? (const void*)weights.scales : weights.zero_points;
      run.from = static_cast<const char*>(all) + (tile * Weights::kRecords + record) * record_bytes;
      run.to += part == 1 ? kScalesAt : kZerosAt;
      run.bytes = records * record_bytes;
    }
    return run;
  }

  /// A deep queue at the memory delays the loads on which the running kernel's progress depends. So the ring first
  /// fills at the pace at which stages arrive, and the stages after it are prefetched into L2 at the pace of memory.
  DEVICE void produce_weights(const Weights& weights) const {
    static_assert(3 * kPanelTiles <= 32, "");
    const u32 stages = panels_ * kChunks;
    for (u32 stage = 0; stage < stages; ++stage) {
      const u32 slot = stage % kStages;
      const Run run = run_of(weights, stage);
      if (stage == kStages) prefetch(weights, stages);
      if (stage >= kStages) {
        wait_for_phase(is_free(slot), (stage / kStages - 1) % 2);
      } else if (stage >= kStagesInFlight) {
        wait_for_phase(has_weights(stage - kStagesInFlight), 0);
      }
      if (lane_ == 0) arrive_expecting(has_weights(slot), run.stage_bytes);
      __syncwarp();
      if (run.bytes != 0)
        copy_bytes<true>(shared_address(memory_) + slot * kStageBytes + run.to, run.from, run.bytes, has_weights(slot));
    }
  }

  DEVICE void prefetch(const Weights& weights, u32 stages) const {
    if constexpr (kPrefetchedStages > 0) {
      constexpr int kBytesPerCycle = 16;
      wait_for_phase(has_weights(kStages - 1), 0);
      for (u32 stage = kStages; stage < min(stages, kStages + kPrefetchedStages); ++stage) {
        const Run run = run_of(weights, stage);
        if (run.bytes != 0) prefetch_into_l2(run.from, run.bytes);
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

  /// A step of a row is 8 vectors. Odd rows swap its halves, so that a read meets every bank.
  static DEVICE int row_offset(int step, int row, int vector) {
    return kRowsAt + (step * kRows + row) * 128 + (vector ^ row % 2 * 4) * 16;
  }

  /// Past the last row a stage holds anything, which reaches only that row's sums.
  DEVICE void produce_rows(const Element* x, int rows) const {
    const Element* const first = x + lane_ / 8 * Weights::kK + lane_ % 8 * 8;
    const u32 place = shared_address(memory_) + row_offset(0, lane_ / 8, lane_ % 8);
    grid_dependency_wait();
#pragma unroll 1
    for (u32 chunk = 0; chunk < panels_ * kChunks; ++chunk) {
      const u32 slot = chunk % kStages;
      const Element* const from = opaque(first + first_step(chunk) * 64);
      if (chunk >= kStages) wait_for_phase(is_free(slot), (chunk / kStages - 1) % 2);
      FOR_EACH(step, kStageSteps) FOR_EACH(i, kRows / 4) {
        if (step < step_count(chunk) && 4 * i + lane_ / 8 < rows)
          copy_async(place + slot * kStageBytes + (step * kRows + 4 * i) * 128,
                     from + (4 * i * Weights::kK + 64 * step));
      }
      asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(has_rows(slot)) : "memory");
    }
    asm volatile("cp.async.wait_all;" ::: "memory");
  }

  DEVICE void multiply_stage(typename Mma::Sums& sums, int slot, int chunk) const {
    const char* const stage = memory_ + slot * kStageBytes;
    FOR_EACH(turn, kWarpSteps) {
      const u32 step = turn * kKWarps + warp_ % kKWarps;
      if (!kHasWholeChunks && step >= step_count(chunk)) break;
      typename Mma::RowFragment x[kRowTiles];
      FOR_EACH(r, kRowTiles) FOR_EACH(half, 2) {
        const int vector = 4 * half + lane_ % 4;
        const Vector words = *reinterpret_cast<const Vector*>(
            kRows == 1 ? memory_ + kRowAt + (first_step(chunk) + step) * 128 + 16 * vector
                       : stage + row_offset(step, 8 * r + lane_ / 4, vector));
        FOR_EACH(i, 4) x[r][4 * half + i] = words[i];
      }
      const u32 record = (first_step(chunk) % (u32)Weights::kStepsPerRecord + step) / Weights::kStepsPerRecord;
      typename Weights::Fragment w[kTiles];
      FOR_EACH(i, kTiles) {
        const char* const tile = stage + (warp_ / kKWarps * kTiles + i) * kTileBytes;
        FOR_EACH(v, Weights::kStepVectors)
        w[i].vectors[v] = reinterpret_cast<const Vector*>(tile + step * kStepBytes)[32 * v + lane_];
        if constexpr (Weights::kHasScales)
          w[i].scales = reinterpret_cast<const Scales*>(tile + kScalesAt)[8 * record + lane_ / 4];
        if constexpr (Weights::kHasZeros)
          w[i].zeros = reinterpret_cast<const Zeros*>(tile + kZerosAt)[8 * record + lane_ / 4];
      }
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
        // racecheck does not see that this orders the other lanes' reads. With all lanes arriving, it finds no hazard.
        __syncwarp();
        if (lane_ == 0) arrive(is_free(slot));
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
        if constexpr (kSplits > 1) from = static_cast<const float*>(__cluster_map_shared_rank(from, split));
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
};

}  // namespace kernels

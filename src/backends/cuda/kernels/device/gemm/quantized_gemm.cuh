// A GEMV, or a GEMM of a few rows, with quantised weights, at the speed of memory. The weights take the wide side of
// mma.sync, so that an instruction has 16 columns and only 8 rows. They go from memory to registers, and the first
// `kDepth` steps are on their way before the grid dependency wait. A block's warps split K, and add their sums in a
// fixed order.
#pragma once

#include "backends/cuda/kernels/device/gemm/quantized_loader.cuh"

namespace kernels {

#define MULTIPLY_HALVES(type)                                                \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])           \
      : "r"(weights[0]), "r"(weights[1]), "r"(weights[2]), "r"(weights[3]), "r"(rows[0]), "r"(rows[1]))

template <class Pair>
DEVICE void multiply_halves(float (&sums)[4], const u32 (&weights)[4], const u32 (&rows)[2]) {
  if constexpr (Pair::kBf16) {
    MULTIPLY_HALVES("bf16");
  } else {
    MULTIPLY_HALVES("f16");
  }
}

// A kind of activations turns a lane's share of an MMA, four elements, into `kPieces` operands that add up to it.

template <class Element, bool kIsBf16>
struct HalfActivations {
  using Type = Element;
  using Pair = HalfPair<kIsBf16>;
  static constexpr int kPieces = 1;
  static DEVICE void split(const u32* words, u32 (&pieces)[1][2]) { FOR_EACH(i, 2) pieces[0][i] = words[i]; }
};

/// An f32 is exactly the sum of three bf16, which have its range. The smallest comes first.
struct FloatActivations {
  using Type = f32;
  using Pair = HalfPair<true>;
  static constexpr int kPieces = 3;

  static DEVICE void split(const u32* words, u32 (&pieces)[3][2]) {
    u32 parts[3][4];
    FOR_EACH(i, 4) {
      const f32 x = bit_cast<f32>(words[i]);
      const u32 rest = fabsf(x) == bit_cast<f32>(u32(float_bits::kInfinity)) ? 0 : words[i];
      const f32 upper = bit_cast<f32>(rest & 0xffffff00);
      parts[0][i] = bit_cast<u32>(bit_cast<f32>(rest) - upper);
      parts[1][i] = bit_cast<u32>(upper - bit_cast<f32>(rest & 0xffff0000));
      parts[2][i] = words[i];
    }
    FOR_EACH(piece, 3)
    FOR_EACH(i, 2) pieces[piece][i] = __byte_perm(parts[piece][2 * i], parts[piece][2 * i + 1], 0x7632);
  }
};

/// A warp has `kRowTiles` of 8 rows, and `kTiles` of 16 columns.
template <class Weights, class Activations, class Epilogue, int kRowTiles, int kTiles, int kNWarps, int kKWarps,
          int kDepth, int kStages>
struct QuantizedGemm {
  using Element = typename Activations::Type;
  using Pair = typename Activations::Pair;
  using Fragment = typename Weights::Fragment;

  static constexpr int kThreads = 32 * kNWarps * kKWarps;
  static constexpr int kRows = 8 * kRowTiles;
  static constexpr int kColumns = 16 * kTiles * kNWarps;
  static constexpr int kRoundSteps = kDepth * kKWarps;
  static constexpr bool kHasWholeRounds = Weights::kSteps % kRoundSteps == 0;
  static constexpr int kPieces = Activations::kPieces;
  static constexpr int kMmaWords = sizeof(Element);
  static constexpr int kWidth = Epilogue::kWidth;

  /// A lane's 16 elements of one step of a row, as vectors of up to 16 bytes.
  static constexpr int kVectorElements = clamped(16 / sizeof(Element), 1, Weights::kRun);
  static constexpr int kVectors = 16 / kVectorElements;
  using Vector = Packed<Element, kVectorElements>;
  using RowFragment = Pack<u32, 4 * kMmaWords>;

  union SharedMemory {
    /// Each lane copies here only what it reads itself, so the ring needs no barrier. Loads into registers would not
    /// do: the assembler moves them down to their uses, and each then waits for L2 in turn.
    Vector stages[kNWarps * kKWarps][kStages][kRowTiles][kVectors][32];
    float partials[kKWarps][kRows][kColumns + 4];  ///< The padding spreads a warp's stores over all the banks.
  };
  static constexpr int kSharedBytes = sizeof(SharedMemory);

  /// `from` is the lane's first element of the step, and `left` counts those from there to the end of the row.
  static DEVICE void fetch_row(Vector (&to)[kVectors][32], u32 lane, const Element* from, int left) {
    FOR_EACH(index, kVectors) {
      const int k =
          Weights::run_start(index * kVectorElements / Weights::kRun, 0) + index * kVectorElements % Weights::kRun;
      if constexpr (Weights::kK % kVectorElements == 0) {
        // Through L1, where the other blocks of the multiprocessor find it.
        asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(shared_address(&to[index][lane])),
                     "l"(from + k), "n"(sizeof(Vector)),
                     "r"(Weights::kK % 64 == 0 || k < left ? (int)sizeof(Vector) : 0)
                     : "memory");
      } else {
        Pack<Element, kVectorElements> elements = {};
        FOR_EACH(i, kVectorElements) if (k + i < left) elements[i] = from[k + i];
        to[index][lane] = bit_cast<Vector>(elements);
      }
    }
  }

  static DEVICE RowFragment read_row(const Vector (&from)[kVectors][32], u32 lane) {
    Pack<Vector, kVectors> vectors;
    FOR_EACH(index, kVectors) vectors[index] = from[index][lane];
    return bit_cast<RowFragment>(vectors);
  }

  using Sums = float[kTiles][kRowTiles][4];

  static DEVICE void multiply(Sums& sums, const Fragment (&w)[kTiles], const RowFragment (&x)[kRowTiles]) {
    constexpr int kMmas = Weights::kSpan / 16;
    FOR_EACH(span, Weights::kSpans) {
      u32 rows[kRowTiles][kMmas][kPieces][2];
      float row_sums[kRowTiles][4] = {};
      FOR_EACH(r, kRowTiles) FOR_EACH(m, kMmas) {
        Activations::split(x[r].lanes + (span * kMmas + m) * kMmaWords, rows[r][m]);
        if constexpr (Weights::kHasFloatZeros) {
          constexpr u32 kOnes = Pair::power_of_two(0);
          const u32 ones[4] = {kOnes, kOnes, kOnes, kOnes};
          FOR_EACH(piece, kPieces) multiply_halves<Pair>(row_sums[r], ones, rows[r][m][piece]);
        }
      }
      FOR_EACH(tile, kTiles) {
        float parts[kRowTiles][4] = {};
        FOR_EACH(m, kMmas) {
          u32 columns[4];
          FOR_EACH(i, 4) columns[i] = w[tile].template pair<Pair>(i % 2, 2 * (span * kMmas + m) + i / 2);
          FOR_EACH(piece, kPieces)
          FOR_EACH(r, kRowTiles)
          multiply_halves<Pair>(Weights::kHasScales ? parts[r] : sums[tile][r], columns, rows[r][m][piece]);
        }
        if constexpr (!Weights::kHasScales) continue;
        FOR_EACH(r, kRowTiles) FOR_EACH(i, 4) {
          if constexpr (Weights::kHasFloatZeros) parts[r][i] -= w[tile].excess(span, i / 2) * row_sums[r][i];
          sums[tile][r][i] = fmaf(parts[r][i], w[tile].scale(span, i / 2), sums[tile][r][i]);
        }
      }
    }
  }

  /// What one thread gives the epilogue at a time. Rows and columns count from the block's first.
  struct Piece {
    int row;
    int column;
    DEVICE explicit Piece(u32 index) : row(index / (kColumns / kWidth)), column(index % (kColumns / kWidth) * kWidth) {}
  };

  static DEVICE void run(const Element* x, const Weights& weights, int all_rows, const Epilogue& epilogue,
                         char* memory) {
    const u32 lane = threadIdx.x % 32;
    const u32 warp = warp_number();
    const int slice = warp % kKWarps;
    const int warp_tile = kNWarps == 1 ? 0 : warp / kKWarps * kTiles;
    // Blocks with the same weights are neighbours.
    const u32 row_blocks = kRowTiles < 4 ? 1 : divide_up(all_rows, kRows);
    const int first_row = blockIdx.x % row_blocks * kRows;
    const int first_column = blockIdx.x / row_blocks * kColumns;
    const int rows = min(all_rows - first_row, kRows);

    // What lies past the last tile repeats it, and is dropped.
    typename Weights::Cursor cursors[kTiles];
    FOR_EACH(i, kTiles)
    cursors[i] = weights.cursor(min(first_column / 16 + warp_tile + i, Weights::kTiles - 1), slice, lane);
    // A warp has every `kKWarps`th step. `on` counts from its first.
    const auto exists = [&](int on) { return on + (Weights::kSteps % kKWarps == 0 ? 0 : slice) < Weights::kSteps; };
    const auto load_weights = [&](Fragment(&to)[kTiles], int on) {
      if (exists(on)) FOR_EACH(i, kTiles) cursors[i].load(to[i], on);
    };
    Fragment ring[kDepth][kTiles];
    FOR_EACH(i, kDepth) load_weights(ring[i], i * kKWarps);

    SharedMemory& shared = *reinterpret_cast<SharedMemory*>(memory);
    const int first_k = slice * 64 + Weights::run_start(0, lane);
    const Element* const first_element = opaque(x + (i64)(first_row + lane / 4) * Weights::kK + first_k);
    // Past the last row a stage holds anything, which reaches only that row's sums.
    const auto fetch_rows = [&](int stage, int on) {
      FOR_EACH(r, kRowTiles) {
        if (!exists(on) || 8 * r + (int)lane / 4 >= rows) continue;
        fetch_row(shared.stages[warp][stage][r], lane, first_element + (8 * r * Weights::kK + on * 64),
                  Weights::kK - first_k - on * 64);
      }
      commit_copies();
    };

    const auto is_stored = [&](Piece piece) { return piece.row < rows && first_column + piece.column < Weights::kN; };
    const Piece own(threadIdx.x);
    typename Epilogue::Loaded loaded;
    if (is_stored(own)) epilogue.load_constants(0, first_row + own.row, first_column + own.column, loaded);
    release_dependents();
    grid_dependency_wait();
    FOR_EACH(stage, kStages) fetch_rows(stage, stage * kKWarps);
    if (is_stored(own)) epilogue.load_activations(0, first_row + own.row, first_column + own.column, loaded);

    Sums sums = {};
    int stage = 0;
#pragma unroll 1
    for (int round = 0; round < Weights::kSteps; round += kRoundSteps) {
      FOR_EACH(i, kDepth) {
        const int on = round + i * kKWarps;
        wait_for_copies<kStages - 1>();
        RowFragment fragments[kRowTiles];
        FOR_EACH(r, kRowTiles) fragments[r] = read_row(shared.stages[warp][stage][r], lane);
        if (kHasWholeRounds || exists(on)) multiply(sums, ring[i], fragments);
        fetch_rows(stage, on + kStages * kKWarps);
        load_weights(ring[i], on + kRoundSteps);
        stage = stage + 1 == kStages ? 0 : stage + 1;
      }
    }

    __syncthreads();
    auto& partials = shared.partials;
    FOR_EACH(tile, kTiles) FOR_EACH(r, kRowTiles) FOR_EACH(i, 4) {
      partials[slice][8 * r + lane % 4 * 2 + i % 2][(warp_tile + tile) * 16 + i / 2 * 8 + lane / 4] = sums[tile][r][i];
    }
    __syncthreads();
    FOR_EACH(turn, divide_up(kRows * kColumns / kWidth, kThreads)) {
      const Piece piece(turn * kThreads + threadIdx.x);
      if (!is_stored(piece)) continue;
      float totals[kWidth] = {};
      FOR_EACH(other, kKWarps) {
        const auto part = *reinterpret_cast<const Pack<float, kWidth>*>(&partials[other][piece.row][piece.column]);
        FOR_EACH(i, kWidth) totals[i] += part[i];
      }
      if (turn == 0) {
        epilogue.finish(0, first_row + piece.row, first_column + piece.column, totals, loaded);
      } else {
        epilogue(0, first_row + piece.row, first_column + piece.column, totals);
      }
    }
  }
};

}  // namespace kernels

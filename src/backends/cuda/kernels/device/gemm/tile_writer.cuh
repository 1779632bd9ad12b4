// Takes a warp's accumulators from the tensor cores' registers through the epilogue into memory.
//
// The tensor cores give a thread two neighbouring columns out of every eight. Constant weights have their columns
// permuted when they are packed, so that these add up to runs of `kRun` neighbours: the epilogue then reads and writes
// 16 bytes at a time with no trip through shared memory. Its operands are fetched before the sums are ready, as far as
// registers go.
#pragma once

#include "backends/cuda/kernels/device/gemm/row_moments.cuh"

namespace kernels {

/// `kRun` columns of one row, with the epilogue's operands for them.
template <class Output>
struct OutputRun {
  using Sum = typename Output::Sum;
  static constexpr int kWidth = Output::Epilogue::kWidth;
  static constexpr int kPieces = Output::kRun / kWidth;

  typename Output::Loaded operands[kPieces];
  typename Output::Result results[kPieces];  ///< Only kept if the output is measured.

  DEVICE void fetch_constants(const Output& output, int row, int first_column) {
    FOR_EACH(piece, kPieces) output.load_constants(row, first_column + piece * kWidth, operands[piece]);
  }

  DEVICE void fetch_activations(const Output& output, int row, int first_column) {
    FOR_EACH(piece, kPieces) output.load_activations(row, first_column + piece * kWidth, operands[piece]);
  }

  DEVICE void finish(const Output& output, int row, int first_column, const Sum (&sums)[Output::kRun],
                     ReluWatch& watch) {
    FOR_EACH(piece, kPieces) {
      Sum values[kWidth];
      FOR_EACH(i, kWidth) values[i] = sums[piece * kWidth + i];
      const int column = first_column + piece * kWidth;
      if constexpr (Output::kIsMeasured) {
        results[piece] = output.finish(row, column, values, operands[piece], watch);
      } else {
        output.finish(row, column, values, operands[piece], watch);
      }
    }
  }
};

/// It is a NaN if any of them is.
template <class Sum, int kCount>
DEVICE float checksum(const Sum (&sums)[kCount]) {
  float total = 0;
  FOR_EACH(i, kCount) total += sums[i];
  return total;
}

/// Among four lanes, swaps pair `j` of lane `i` with pair `i` of lane `j`.
template <class Sum>
DEVICE void transpose_pairs_in_quad(Sum (&values)[8]) {
  FOR_EACH(stage, 2) {
    const int bit = 1 << stage;
    const bool is_upper = (threadIdx.x & bit) != 0;
    FOR_EACH(low, 8) {
      if ((low & 2 * bit) != 0) continue;
      const int high = low + 2 * bit;
      const Sum received = __shfl_xor_sync(~0u, is_upper ? values[low] : values[high], bit);
      values[low] = is_upper ? received : values[low];
      values[high] = is_upper ? values[high] : received;
    }
  }
}

/// A warp holds `kSlabs` slabs of 16 rows and `kWidth` columns, and has `kSpareRegisters` a thread for operands. Where
/// B's columns are not permuted, shuffles make the runs.
template <class Output, int kSlabs, int kWidth, int kSpareRegisters, bool kIsPermuted = true>
struct TileWriter {
  using Epilogue = typename Output::Epilogue;
  using Sum = typename Output::Sum;
  using Run = OutputRun<Output>;
  using Sums = Sum[kSlabs][kWidth / 2];
  static constexpr int kRun = Output::kRun;
  static constexpr int kRows = 2 * kSlabs;
  static constexpr int kRuns = kWidth / (4 * kRun);

  // How many runs' operands are fetched early. Activations come first: they are far away, and constants are in L1.
  static constexpr int kConstantRegisters =
      Run::kPieces * divide_up(sizeof(Output::Loaded::constants), 4) * (Epilogue::kConstantsIgnoreRow ? 1 : kRows);
  static constexpr int kActivationRegisters = Run::kPieces * divide_up(sizeof(Output::Loaded::activations), 4) * kRows;
  static constexpr int kActivationsAhead =
      Epilogue::kLoadsActivations ? clamped((kSpareRegisters - kConstantRegisters) / kActivationRegisters, 1, kRuns)
                                  : 0;
  static constexpr int kConstantsAhead =
      clamped((kSpareRegisters - kActivationsAhead * kActivationRegisters) / kConstantRegisters, 1, kRuns);

  int rows[kRows];  ///< The rows of this thread, two a slab, or -1. The caller sets them.
  int first_column;
  Run runs[kRuns][kRows];

  /// Where in its slab the `row`th row of a thread is.
  static DEVICE int row_in_slab(int row, int lane) { return lane / 4 + row % 2 * 8; }

  /// The whole warp must call it.
  static DEVICE void gather(const Sums& sums, int run, int row, Sum (&values)[kRun]) {
    FOR_EACH(i, kRun) values[i] = sums[row / 2][(run * kRun + i) / 2 * 4 + row % 2 * 2 + i % 2];
    if constexpr (!kIsPermuted) transpose_pairs_in_quad(values);
  }

  /// May precede `grid_dependency_wait`.
  DEVICE void fetch_constants(const Output& output, int warp_column, int lane) {
    first_column = warp_column + lane % 4 * kRun;
    FOR_EACH(run, kConstantsAhead) fetch_constants_of(output, run);
  }

  DEVICE void fetch_activations(const Output& output) {
    FOR_EACH(run, kActivationsAhead) fetch_activations_of(output, run);
  }

  DEVICE void finish(const Output& output, const Sums& sums) {
    float total = 0;
    ReluWatch watch;
    FOR_EACH(run, kRuns) {
      FOR_EACH(row, kRows) {
        Sum values[kRun];
        gather(sums, run, row, values);
        runs[run][row].finish(output, rows[row], column_of(run), values, watch);
        if constexpr (Output::kRepairsNans) total += checksum(values);
      }
      // A finished run frees the registers of its sums and of its operands, which is room for two more.
      FOR_EACH(i, 2) {
        if (const int next = kActivationsAhead + 2 * run + i; next < kRuns) fetch_activations_of(output, next);
        if (const int next = kConstantsAhead + 2 * run + i; next < kRuns) fetch_constants_of(output, next);
      }
    }
    output.epilogue.report(watch);
    if constexpr (Output::kRepairsNans) {
      if (total != total) repair(output);
    }
  }

  /// After `finish`, by the whole warp: see `row_moments.cuh`.
  DEVICE void measure(const Output& output) const {
    static_assert(!Output::kRepairsNans, "a repair would change what was kept");
    FOR_EACH(row, kRows) {
      int columns[kRuns * Run::kPieces];
      typename Output::Result results[kRuns * Run::kPieces];
      FOR_EACH(run, kRuns) FOR_EACH(piece, Run::kPieces) {
        columns[run * Run::kPieces + piece] = column_of(run) + piece * Run::kWidth;
        results[run * Run::kPieces + piece] = runs[run][row].results[piece];
      }
      measure_row(output, rows[row], columns, results);
    }
  }

 private:
  DEVICE void repair(const Output& output) const {
    int waiting[kRows];  // They move up, since indexing them would put them in memory.
    FOR_EACH(i, kRows) waiting[i] = rows[i];
#pragma unroll 1
    for (int row = 0; row < kRows; ++row) {
#pragma unroll 1
      for (int run = 0; run < kRuns; ++run) output.repair(waiting[0], column_of(run));
      FOR_EACH(i, kRows - 1) waiting[i] = waiting[i + 1];
    }
  }

  DEVICE int column_of(int run) const { return first_column + run * 4 * kRun; }

  DEVICE void fetch_constants_of(const Output& output, int run) {
    FOR_EACH(row, kRows) {
      if (row > 0 && Epilogue::kConstantsIgnoreRow) {
        FOR_EACH(i, Run::kPieces) runs[run][row].operands[i].constants = runs[run][0].operands[i].constants;
      } else {
        runs[run][row].fetch_constants(output, rows[row], column_of(run));
      }
    }
  }

  DEVICE void fetch_activations_of(const Output& output, int run) {
    FOR_EACH(row, kRows) runs[run][row].fetch_activations(output, rows[row], column_of(run));
  }
};

}  // namespace kernels

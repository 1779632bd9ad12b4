// Takes a warp's sums from the tensor cores' registers through the epilogue into memory.
//
// The tensor cores give a thread two neighbouring columns out of every eight. The weights' columns are shuffled when
// they are packed, so that these add up to runs of `kRun` neighbours: the epilogue then reads and writes 16 bytes at a
// time with no trip through shared memory. Its operands are fetched before the sums are ready, as far as registers go.
#pragma once

#include "backends/cuda/kernels/device/warp.cuh"

namespace kernels {

using Sum = Epilogue::Accumulator;

/// `kRun` columns of one row of the output, with the epilogue's operands for them. A negative row lies outside.
struct Run {
  static constexpr int kPieces = kRun / Epilogue::kWidth;

  Epilogue::Loaded operands[kPieces];

  static DEVICE bool has_column(int column) { return kColumns % kTileColumns == 0 || column < kColumns; }

  // A piece that lies outside fetches the operands of one inside, which costs less than a branch.
  DEVICE void fetch_constants(const Epilogue& epilogue, int row, int first_column) {
    FOR_EACH(piece, kPieces) {
      const int column = first_column + piece * Epilogue::kWidth;
      epilogue.load_constants(0, max(row, 0), has_column(column) ? column : 0, operands[piece]);
    }
  }

  DEVICE void fetch_activations(const Epilogue& epilogue, int row, int first_column) {
    FOR_EACH(piece, kPieces) {
      const int column = first_column + piece * Epilogue::kWidth;
      epilogue.load_activations(0, max(row, 0), has_column(column) ? column : 0, operands[piece]);
    }
  }

  DEVICE void finish(const Epilogue& epilogue, int row, int first_column, const Sum (&sums)[kRun]) const {
    FOR_EACH(piece, kPieces) {
      const int column = first_column + piece * Epilogue::kWidth;
      Sum values[Epilogue::kWidth];
      FOR_EACH(i, Epilogue::kWidth) values[i] = sums[piece * Epilogue::kWidth + i];
      if (row >= 0 && has_column(column)) epilogue.finish(0, row, column, values, operands[piece]);
    }
  }
};

/// A warp holds `kSlabs` slabs of 16 rows and `kWidth` columns, and has `kSpareRegisters` a thread for operands.
template <int kSlabs, int kWidth, int kSpareRegisters>
struct TileWriter {
  static constexpr int kRows = 2 * kSlabs;
  static constexpr int kRuns = kWidth / (4 * kRun);

  // How many runs' operands are fetched early. Activations come first: they are far away, and constants are in L1.
  static constexpr int kConstantRegisters =
      Run::kPieces * divide_up(sizeof(Epilogue::Loaded::constants), 4) * (Epilogue::kConstantsIgnoreRow ? 1 : kRows);
  static constexpr int kActivationRegisters =
      Run::kPieces * divide_up(sizeof(Epilogue::Loaded::activations), 4) * kRows;
  static constexpr int kActivationsAhead =
      Epilogue::kLoadsActivations ? clamped((kSpareRegisters - kConstantRegisters) / kActivationRegisters, 1, kRuns)
                                  : 0;
  static constexpr int kConstantsAhead =
      clamped((kSpareRegisters - kActivationsAhead * kActivationRegisters) / kConstantRegisters, 1, kRuns);

  using Sums = Sum[kSlabs][kWidth / 2];

  int rows[kRows];  ///< The output rows of this thread, two a slab, or -1. The caller sets them.
  int first_column;
  Run runs[kRuns][kRows];

  /// Where in its slab the `row`th row of a thread is.
  static DEVICE int row_in_slab(int row, int lane) { return lane / 4 + row % 2 * 8; }

  static DEVICE void gather(const Sums& sums, int run, int row, Sum (&values)[kRun]) {
    FOR_EACH(i, kRun) values[i] = sums[row / 2][(run * kRun + i) / 2 * 4 + row % 2 * 2 + i % 2];
  }

  /// May precede `await_producers`.
  DEVICE void fetch_constants(const Epilogue& epilogue, int warp_column, int lane) {
    first_column = warp_column + lane % 4 * kRun;
    FOR_EACH(run, kConstantsAhead) fetch_constants_of(epilogue, run);
  }

  DEVICE void fetch_activations(const Epilogue& epilogue) {
    FOR_EACH(run, kActivationsAhead) fetch_activations_of(epilogue, run);
  }

  DEVICE void finish(const Epilogue& epilogue, const Sums& sums) {
    FOR_EACH(run, kRuns) {
      FOR_EACH(row, kRows) {
        Sum values[kRun];
        gather(sums, run, row, values);
        runs[run][row].finish(epilogue, rows[row], column_of(run), values);
      }
      // A finished run frees the registers of its sums and of its operands, which is room for two more.
      FOR_EACH(i, 2) {
        if (const int next = kActivationsAhead + 2 * run + i; next < kRuns) fetch_activations_of(epilogue, next);
        if (const int next = kConstantsAhead + 2 * run + i; next < kRuns) fetch_constants_of(epilogue, next);
      }
    }
  }

 private:
  DEVICE int column_of(int run) const { return first_column + run * 4 * kRun; }

  DEVICE void fetch_constants_of(const Epilogue& epilogue, int run) {
    FOR_EACH(row, kRows) {
      if (row > 0 && Epilogue::kConstantsIgnoreRow) {
        FOR_EACH(i, Run::kPieces) runs[run][row].operands[i].constants = runs[run][0].operands[i].constants;
      } else {
        runs[run][row].fetch_constants(epilogue, rows[row], column_of(run));
      }
    }
  }

  DEVICE void fetch_activations_of(const Epilogue& epilogue, int run) {
    FOR_EACH(row, kRows) runs[run][row].fetch_activations(epilogue, rows[row], column_of(run));
  }
};

}  // namespace kernels

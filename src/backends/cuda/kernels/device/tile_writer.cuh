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

  // Of operands that differ between rows, one vector is taken to be a bias that the rows share.
  static constexpr int kRunRegisters = divide_up(sizeof(Run), 4);
  static constexpr bool kRowsDiffer = Epilogue::kLoadsActivations || !Epilogue::kConstantsIgnoreRow;
  static constexpr int kRowRegisters = kRowsDiffer ? clamped(kRunRegisters - kRun / 2, kRun / 2, kRunRegisters) : 0;
  static constexpr int kAhead = clamped(kSpareRegisters / (kRunRegisters + (kRows - 1) * kRowRegisters), 1, kRuns);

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
    FOR_EACH(run, kAhead) fetch_constants_of(epilogue, run);
  }

  DEVICE void fetch_activations(const Epilogue& epilogue) { FOR_EACH(run, kAhead) fetch_activations_of(epilogue, run); }

  DEVICE void finish(const Epilogue& epilogue, const Sums& sums) {
    FOR_EACH(run, kRuns) {
      FOR_EACH(row, kRows) {
        Sum values[kRun];
        gather(sums, run, row, values);
        runs[run][row].finish(epilogue, rows[row], column_of(run), values);
      }
      // A finished run frees the registers of its sums and of its operands, which is room for two more.
      FOR_EACH(i, 2) {
        const int next = kAhead + 2 * run + i;
        if (next >= kRuns) continue;
        fetch_constants_of(epilogue, next);
        fetch_activations_of(epilogue, next);
      }
    }
  }

 private:
  DEVICE int column_of(int run) const { return first_column + run * 4 * kRun; }

  DEVICE void fetch_constants_of(const Epilogue& epilogue, int run) {
    FOR_EACH(row, kRows) {
      if (row > 0 && Epilogue::kConstantsIgnoreRow) {
        runs[run][row] = runs[run][0];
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

// A `TileWriter` for results that the kernel goes on to use. Its epilogue is an intermediate one (see `EpilogueRole`),
// which rounds and checks them just as if they were stored.
#pragma once

#include "backends/cuda/kernels/device/gemm/tile_writer.cuh"

namespace kernels {

/// Eight neighbouring columns of 16 bits.
using RoundedRun = Pack<u32, 4>;

/// Each row of the dense result has `kColumns`. It is stored as well if `kIsStored`.
template <class Writer, int kColumns, bool kIsStored>
struct RoundingWriter : Writer {
  static_assert(Writer::kRun == 8 && Writer::Epilogue::kWidth == 8, "a run is one call of the epilogue");

  DEVICE int column_of(int run) const { return this->first_column + run * 4 * Writer::kRun; }
  DEVICE bool has_column(int run) const { return kColumns % (32 * Writer::kRuns) == 0 || column_of(run) < kColumns; }

  /// Outside the result, each word is `absent`.
  template <class Output>
  DEVICE RoundedRun round(const Output& output, const typename Writer::Sums& sums, int run, int row, u32 absent,
                          ReluWatch& watch) {
    auto& operands = this->runs[run][row];
    const int at = this->rows[row];
    if (run >= Writer::kConstantsAhead) operands.fetch_constants(output, at, column_of(run));
    if (run >= Writer::kActivationsAhead) operands.fetch_activations(output, at, column_of(run));
    typename Writer::Sum values[Writer::kRun];
    Writer::gather(sums, run, row, values);
    RoundedRun rounded = {absent, absent, absent, absent};
    if (at >= 0 && has_column(run)) {
      auto* const result = output.epilogue.out0;
      output.epilogue.finish(0, at, column_of(run), values, operands.operands[0], watch, (decltype(+result))&rounded);
      if constexpr (kIsStored) *reinterpret_cast<RoundedRun*>(result + (i64)at * kColumns + column_of(run)) = rounded;
    }
    return rounded;
  }
};

}  // namespace kernels

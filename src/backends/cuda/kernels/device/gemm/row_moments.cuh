// A layer or RMS norm between two GEMMs: the first measures its part of each row, and the second scales its sums as in
// `row_norm.cuh`. Each row has a pair of floats for each of the first GEMM's tiles along N: the mean, or zero in an RMS
// norm, and the squares of the deviations from it. Those are infinite if an element is.
#pragma once

#include "backends/cuda/device/checks.cuh"
#include "backends/cuda/kernels/device/gemm/destination.cuh"

namespace kernels {

DEVICE float sum_in_quad(float value) {
  FOR_EACH(stage, 2) value += __shfl_xor_sync(~0u, value, 1 << stage);
  return value;
}

/// The sizes of both GEMMs have `norm_channels`, `norm_tile_columns` and `norm_centres`.
template <class Sizes>
struct RowParts {
  static constexpr int kChannels = Sizes::norm_channels;
  static constexpr int kColumns = Sizes::norm_tile_columns;
  static constexpr int kCount = divide_up(kChannels, kColumns);

  static DEVICE float columns_of(int part) {
    return kChannels % kColumns == 0 ? (part < kCount ? kColumns : 0)
                                     : clamped(kChannels - part * kColumns, 0, kColumns);
  }
};

/// By a whole warp, into the epilogue's `out1`. Results outside the matrix are zeros.
template <class Output, int kPieces>
DEVICE void measure_row(const Output& output, int row, const int (&columns)[kPieces],
                        const typename Output::Result (&results)[kPieces]) {
  using Parts = RowParts<typename Output::Sizes>;
  constexpr int kWidth = Output::Epilogue::kWidth;
  float values[kPieces][kWidth];
  FOR_EACH(piece, kPieces) unpack(values[piece], results[piece]);
  const auto total = [&](auto add_term) {
    float sums[2] = {};
    FOR_EACH(piece, kPieces) {
      if (Parts::kChannels % Parts::kColumns != 0 && columns[piece] >= Parts::kChannels) continue;
      FOR_EACH(i, kWidth) sums[i % 2] = add_term(sums[i % 2], values[piece][i]);
    }
    return sum_in_quad(sums[0] + sums[1]);
  };
  const int part = (u32)columns[0] / Parts::kColumns;
  float mean = 0;
  if constexpr (Output::Sizes::norm_centres != 0)
    mean = __fdiv_rn(total([](float sum, float x) { return sum + x; }), Parts::columns_of(part));
  float squares = total([&](float sum, float x) { return fmaf(x - mean, x - mean, sum); });
  if (__any_sync(~0u, squares != squares)) {
    const float infinity = bit_cast<float>(float_bits::kInfinity);
    if (total([&](float count, float x) { return count + (fabsf(x) == infinity); }) > 0) squares = infinity;
  }
  if (row >= 0 && threadIdx.x % 4 == 0)
    reinterpret_cast<Pack<float, 2>*>(output.epilogue.out1)[(i64)row * Parts::kCount + part] = {mean, squares};
}

/// A `Norm` for `HopperGemm`. `Constants` is as for `RowNorm`, and also has `moments(epilogue)`, their address.
template <class Sizes, class Constants>
struct MeasuredRowNorm {
  using Parts = RowParts<Sizes>;
  static constexpr int kOwnParts = divide_up(Parts::kCount, 4);

  /// The threads of a quad have the same rows, and take turns at their parts.
  template <int kSlabs>
  struct Moments {
    Pack<float, 2> parts[2 * kSlabs][kOwnParts] = {};

    template <class Output>
    DEVICE void fetch(const Output& output, const int (&rows)[2 * kSlabs]) {
      const auto* const all = reinterpret_cast<const Pack<float, 2>*>(Constants::moments(output.epilogue));
      FOR_EACH(row, 2 * kSlabs) FOR_EACH(i, kOwnParts) {
        if (part_of(i) < Parts::kCount) parts[row][i] = all[(i64)max(rows[row], 0) * Parts::kCount + part_of(i)];
      }
    }

    DEVICE void add(u32 /*rows*/, int /*step*/) {}

    template <int kCount, class Output>
    DEVICE void apply(float (&products)[kSlabs][kCount], const Output& output) {
      const float factor = __int_as_float((output.sizes.weight_exponent + 127) << 23);
      FOR_EACH(row, 2 * kSlabs) {
        const float variance = variance_of(parts[row], output);
        // Of a constant row, the products are only what rounding left.
        const float scale =
            (Sizes::norm_centres != 0 && variance == 0 ? 0 : factor) * rsqrtf(variance + Constants::kEpsilon);
        FOR_EACH(i, kCount / 2) products[row / 2][i / 2 * 4 + row % 2 * 2 + i % 2] *= scale;
      }
    }

   private:
    static DEVICE int part_of(int i) { return 4 * i + threadIdx.x % 4; }

    template <class Output>
    static DEVICE float variance_of(Pack<float, 2> (&own)[kOwnParts], const Output& output) {
      float sum = 0;
      bool has_infinity = false;
      FOR_EACH(i, kOwnParts) {
        asm volatile("" : "+f"(own[i][0]), "+f"(own[i][1]));  // Nothing waits for the loads before the main loop.
        sum = fmaf(Parts::columns_of(part_of(i)), own[i][0], sum);
        has_infinity |= own[i][1] == bit_cast<float>(float_bits::kInfinity);
      }
      if constexpr (Constants::kCheck >= 0) report_if(has_infinity, output.epilogue.status, Constants::kCheck);
      const float mean = Sizes::norm_centres != 0 ? __fdiv_rn(sum_in_quad(sum), Parts::kChannels) : 0;
      float squares = 0;
      FOR_EACH(i, kOwnParts) {
        const float step = own[i][0] - mean;
        squares += fmaf(Parts::columns_of(part_of(i)) * step, step, own[i][1]);
      }
      return sum_in_quad(squares) * (1.0F / Parts::kChannels);
    }
  };
};

}  // namespace kernels
